# A fingerprint in each name says what a file was made from, so a finished job takes its inputs as ancient.


# Build an env on the submitting host, since nodes may have no network, and list its packages.
rule build_env:
    input:
        sweep.inputs("build_env"),
    output:
        f"{RUN}/envs/{{env}}.txt",
    log:
        f"{RUN}/envs/{{env}}.log",
    priority: sweep.priority("build_env")
    localrule: True
    conda:
        sweep.active_env
    shell:
        'exec "$BENCHGRID_PYTHON" "$BENCHGRID_JOB" build_env {output:q} >&2 2> {log:q}'


# Eager's and fp64's answers for a model's cells. Each precision has a note, which may be of a failure.
rule compute_reference:
    input:
        sweep.inputs("compute_reference"),
    output:
        f"{RUN}/references/{{reference}}/fp32.json",
    log:
        f"{RUN}/references/{{reference}}/reference.log",
    priority: sweep.priority("compute_reference")
    retries: sweep.retries
    conda:
        sweep.active_env
    resources:
        **sweep.resources("compute_reference"),
    shell:
        'exec "$BENCHGRID_PYTHON" "$BENCHGRID_JOB" compute_reference {output:q} 2>> {log:q}'


# One process, which compiles from empty caches, proves and checks. If the cell fails, a note has the cause.
rule measure_cell:
    input:
        sweep.inputs("measure_cell"),
    output:
        f"{RUN}/cells/{{cell}}.json",
    log:
        f"{RUN}/cells/{{cell}}.log",
    wildcard_constraints:
        cell=r".+\.r\d+",
    priority: sweep.priority("measure_cell")
    retries: sweep.retries
    conda:
        sweep.active_env
    resources:
        **sweep.resources("measure_cell"),
    shell:
        'exec "$BENCHGRID_PYTHON" "$BENCHGRID_JOB" measure_cell {output:q} 2>> {log:q}'


# With cells_per_job. The output lists the records: were they outputs, one failure would delete them all.
rule measure_bundle:
    input:
        sweep.inputs("measure_bundle"),
    output:
        f"{RUN}/bundles/{{bundle}}.json",
    log:
        f"{RUN}/bundles/{{bundle}}.log",
    priority: sweep.priority("measure_bundle")
    retries: sweep.retries
    conda:
        sweep.active_env
    resources:
        **sweep.resources("measure_bundle"),
    shell:
        'exec "$BENCHGRID_PYTHON" "$BENCHGRID_JOB" measure_bundle {output:q} 2> {log:q}'


# A model's cells are started again, and take turns. The output lists the sets of rounds.
rule time_model:
    input:
        sweep.inputs("time_model"),
    output:
        f"{RUN}/rounds/{{model}}.sets.json",
    log:
        f"{RUN}/logs/rounds/{{model}}.log",
    priority: sweep.priority("time_model")
    retries: sweep.retries
    conda:
        sweep.active_env
    threads: sweep.timing_threads
    resources:
        **sweep.resources("time_model"),
    shell:
        'exec "$BENCHGRID_PYTHON" "$BENCHGRID_JOB" time_model {output:q} >&2 2> {log:q}'


# Compile a cell again if that looks slower than in the stored run, and list the new records.
rule recheck_cell:
    input:
        sweep.inputs("recheck_cell"),
    output:
        f"{RUN}/cells/{{cell}}.recheck.json",
    log:
        f"{RUN}/logs/rechecks/{{cell}}.log",
    priority: sweep.priority("recheck_cell")
    retries: sweep.retries
    conda:
        sweep.active_env
    resources:
        **sweep.resources("recheck_cell"),
    shell:
        'exec "$BENCHGRID_PYTHON" "$BENCHGRID_JOB" recheck_cell {output:q} >&2 2> {log:q}'
