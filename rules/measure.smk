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
        'exec "$BENCHGRID_PYTHON" "$BENCHGRID_JOB" build_env {output:q} 2> {log:q}'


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


# One process. If the cell fails so does the job, and a note with the cause lies where the record would.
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


# Two cells of `compare`, timed in turns on one device. The output holds the rounds.
rule compare_pair:
    input:
        sweep.inputs("compare_pair"),
    output:
        f"{RUN}/pairs/{{pair}}.json",
    log:
        f"{RUN}/logs/pairs/{{pair}}.log",
    priority: sweep.priority("compare_pair")
    retries: sweep.retries
    conda:
        sweep.active_env
    resources:
        **sweep.resources("compare_pair"),
    shell:
        'exec "$BENCHGRID_PYTHON" "$BENCHGRID_JOB" compare_pair {output:q} 2> {log:q}'


# Measure a cell again if it looks worse than in the stored run, and list the new records.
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
