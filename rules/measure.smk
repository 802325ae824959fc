# Outputs are stamps in a folder of this call's own. Records are not declared: Snakemake deletes a failed
# job's outputs, and reads braces in a user's paths as wildcards.


# Build an env from its requirements, on the submitting host: nodes may have no network.
rule build_env:
    output:
        touch(sweep.pattern("env/{job}.done")),
    log:
        sweep.pattern("env/{job}.log"),
    priority: sweep.priority
    localrule: True
    conda:
        sweep.active_env
    params:
        job=sweep.job_command,
    shell:
        "exec {params.job:q} env {output:q} 2> {log:q}"


# Eager's and fp64's answers, shared by a model's cells. A failure is noted for them, and ends well.
rule compute_reference:
    input:
        sweep.prerequisites,
    output:
        touch(sweep.pattern("reference/{job}.done")),
    log:
        sweep.pattern("reference/{job}.log"),
    priority: sweep.priority
    conda:
        sweep.active_env
    resources:
        **sweep.resources("reference"),
    params:
        job=sweep.job_command,
    shell:
        "exec {params.job:q} reference {output:q} 2> {log:q}"


# One process for each of its cells, usually one. A cell's failure is the job's.
rule measure_cell:
    input:
        sweep.prerequisites,
    output:
        touch(sweep.pattern("cell/{job}.done")),
    log:
        sweep.pattern("cell/{job}.log"),
    priority: sweep.priority
    conda:
        sweep.active_env
    resources:
        **sweep.resources("cell"),
    params:
        job=sweep.job_command,
    shell:
        "exec {params.job:q} cell {output:q} 2> {log:q}"


# Two cells of `compare`, timed in turns: one job, on one device.
rule compare_pair:
    input:
        sweep.prerequisites,
    output:
        touch(sweep.pattern("pair/{job}.done")),
    log:
        sweep.pattern("pair/{job}.log"),
    priority: sweep.priority
    conda:
        sweep.active_env
    resources:
        **sweep.resources("pair"),
    params:
        job=sweep.job_command,
    shell:
        "exec {params.job:q} pair {output:q} 2> {log:q}"


# Measures a cell again if it looks worse than in the stored run, and else does nothing.
rule recheck_cell:
    input:
        sweep.prerequisites,
    output:
        touch(sweep.pattern("recheck/{job}.done")),
    log:
        sweep.pattern("recheck/{job}.log"),
    priority: sweep.priority
    conda:
        sweep.active_env
    resources:
        **sweep.resources("recheck"),
    params:
        job=sweep.job_command,
    shell:
        "exec {params.job:q} recheck {output:q} 2> {log:q}"
