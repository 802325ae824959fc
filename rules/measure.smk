# Each measuring job's output is a flag beside its task file. It ends well whenever it has left an outcome, so a
# failed cell holds nothing up. Records are no outputs, since Snakemake would delete them before a job.


# The draft is renewed whenever the tables are out of date, and all later stages then follow.
rule store_plan:
    input:
        sweep.draft,
        sweep.kept_earlier,
    output:
        update(f"{RUN}/plan.json"),
    log:
        f"{RUN}/logs/store_plan.log",
    priority: 10**9
    localrule: True
    conda:
        sweep.no_conda
    params:
        run=sweep.run_path,
    shell:
        'exec "$BENCHGRID_PYTHON" "$BENCHGRID_JOB" store_plan {params.run:q} 2> {log:q}'


# With fresh=true: move the records that are about to be measured anew to earlier/.
rule keep_earlier:
    input:
        task=sweep.task("keep_earlier"),
    output:
        touch(f"{TASKS}/keep_earlier/{{name}}.done"),
    log:
        f"{TASKS}/logs/keep_earlier/{{name}}.log",
    localrule: True
    conda:
        sweep.no_conda
    shell:
        'exec "$BENCHGRID_PYTHON" "$BENCHGRID_JOB" keep_earlier {output:q} >&2 2> {log:q}'


# Build an env on the submitting host, since nodes may have no network, and list its packages in envs/.
rule build_env:
    input:
        task=sweep.task("build_env"),
    output:
        touch(f"{TASKS}/build_env/{{name}}.done"),
    log:
        f"{TASKS}/logs/build_env/{{name}}.log",
    priority: sweep.priority("build_env")
    localrule: True
    conda:
        sweep.no_conda
    shell:
        'exec "$BENCHGRID_PYTHON" "$BENCHGRID_JOB" build_env {output:q} >&2 2> {log:q}'


# Eager's and fp64's answers for a model's cells, in references/.
rule compute_reference:
    input:
        task=sweep.task("compute_reference"),
        env=sweep.before("compute_reference"),
    output:
        touch(f"{TASKS}/compute_reference/{{name}}.done"),
    log:
        f"{TASKS}/logs/compute_reference/{{name}}.log",
    priority: sweep.priority("compute_reference")
    retries: sweep.retries
    conda:
        sweep.no_conda
    resources:
        **sweep.resources("compute_reference"),
    shell:
        'exec "$BENCHGRID_PYTHON" "$BENCHGRID_JOB" compute_reference {output:q} >&2 2> {log:q}'


# Compile a cell from empty caches, prove and check it, and leave its record in cells/. Or `cells_per_job` of them.
rule measure_cell:
    input:
        task=sweep.task("measure_cell"),
        env_and_reference=sweep.before("measure_cell"),
    output:
        touch(f"{TASKS}/measure_cell/{{name}}.done"),
    log:
        f"{TASKS}/logs/measure_cell/{{name}}.log",
    priority: sweep.priority("measure_cell")
    retries: sweep.retries
    conda:
        sweep.no_conda
    resources:
        **sweep.resources("measure_cell"),
    shell:
        'exec "$BENCHGRID_PYTHON" "$BENCHGRID_JOB" measure_cell {output:q} >&2 2> {log:q}'


# A model's cells are started again, and take turns. Their rounds go to rounds/.
rule time_model:
    input:
        task=sweep.task("time_model"),
        cells=sweep.before("time_model"),
    output:
        touch(f"{TASKS}/time_model/{{name}}.done"),
    log:
        f"{TASKS}/logs/time_model/{{name}}.log",
    priority: sweep.priority("time_model")
    retries: sweep.retries
    conda:
        sweep.no_conda
    threads: sweep.timing_threads
    resources:
        **sweep.resources("time_model"),
    shell:
        'exec "$BENCHGRID_PYTHON" "$BENCHGRID_JOB" time_model {output:q} >&2 2> {log:q}'


# The folders of a model's cells are put under load. Their figures go to rounds/, and the best folder to ship/.
rule serve_model:
    input:
        task=sweep.task("serve_model"),
        times=sweep.before("serve_model"),
    output:
        touch(f"{TASKS}/serve_model/{{name}}.done"),
    log:
        f"{TASKS}/logs/serve_model/{{name}}.log",
    priority: sweep.priority("serve_model")
    conda:
        sweep.no_conda
    threads: sweep.timing_threads
    resources:
        **sweep.resources("serve_model"),
    shell:
        'exec "$BENCHGRID_PYTHON" "$BENCHGRID_JOB" serve_model {output:q} >&2 2> {log:q}'


# Compile a cell again if that looks slower than in the stored run.
rule recheck_cell:
    input:
        task=sweep.task("recheck_cell"),
        replicates=sweep.before("recheck_cell"),
    output:
        touch(f"{TASKS}/recheck_cell/{{name}}.done"),
    log:
        f"{TASKS}/logs/recheck_cell/{{name}}.log",
    priority: sweep.priority("recheck_cell")
    retries: sweep.retries
    conda:
        sweep.no_conda
    resources:
        **sweep.resources("recheck_cell"),
    shell:
        'exec "$BENCHGRID_PYTHON" "$BENCHGRID_JOB" recheck_cell {output:q} >&2 2> {log:q}'
