# Outputs are stamps in a folder of this call's own. Records are not declared: Snakemake deletes a failed
# job's outputs, and reads braces in a user's paths as wildcards.

prerequisites, priority_of = per_job(sweep.prerequisites), sweep.priority


# Build an env from its requirements, on the submitting host: nodes may have no network.
rule build_env:
    output:
        touch(sweep.pattern("env/{job}.done")),
    log:
        sweep.pattern("env/{job}.log"),
    priority: priority_of
    localrule: True
    conda:
        sweep.active_env
    shell:
        'exec "$BENCHGRID_PYTHON" "$BENCHGRID_JOB" env {output:q} 2> {log:q}'


# Eager's and fp64's answers, shared by a model's cells. A failure is noted for them, and ends well.
rule compute_reference:
    input:
        prerequisites,
    output:
        touch(sweep.pattern("reference/{job}.done")),
    log:
        sweep.pattern("reference/{job}.log"),
    priority: priority_of
    conda:
        sweep.active_env
    resources:
        **sweep.resources("reference"),
    shell:
        'exec "$BENCHGRID_PYTHON" "$BENCHGRID_JOB" reference {output:q} 2> {log:q}'


# One process for each of its cells, usually one. A cell's failure is the job's.
rule measure_cell:
    input:
        prerequisites,
    output:
        touch(sweep.pattern("cell/{job}.done")),
    log:
        sweep.pattern("cell/{job}.log"),
    priority: priority_of
    conda:
        sweep.active_env
    resources:
        **sweep.resources("cell"),
    shell:
        'exec "$BENCHGRID_PYTHON" "$BENCHGRID_JOB" cell {output:q} 2> {log:q}'


# Two cells of `compare`, timed in turns: one job, on one device.
rule compare_pair:
    input:
        prerequisites,
    output:
        touch(sweep.pattern("pair/{job}.done")),
    log:
        sweep.pattern("pair/{job}.log"),
    priority: priority_of
    conda:
        sweep.active_env
    resources:
        **sweep.resources("pair"),
    shell:
        'exec "$BENCHGRID_PYTHON" "$BENCHGRID_JOB" pair {output:q} 2> {log:q}'


# Measures a cell again if it looks worse than in the stored run, and else does nothing.
rule recheck_cell:
    input:
        prerequisites,
    output:
        touch(sweep.pattern("recheck/{job}.done")),
    log:
        sweep.pattern("recheck/{job}.log"),
    priority: priority_of
    conda:
        sweep.active_env
    resources:
        **sweep.resources("recheck"),
    shell:
        'exec "$BENCHGRID_PYTHON" "$BENCHGRID_JOB" recheck {output:q} 2> {log:q}'
