# benchgrid: plan, measure, aggregate, diff, plot. README.md says how to run it.

import sys

from snakemake.utils import min_version

min_version("9.27")
sys.path.insert(0, str(workflow.current_basedir.join("workflow_scripts")))

from benchgrid.pipeline.sweep import sweep_for
from benchgrid.report.captions import CAPTIONS


configfile: str(workflow.current_basedir.join("config.yaml"))


# Plans the run, and writes a task file for each job. pipeline/wanted.py says which of them are done.
sweep = sweep_for(workflow, config)
RUN, TASKS = sweep.folder, f"{sweep.folder}/.tasks"


rule all:
    input:
        f"{RUN}/passed.txt",


if sweep.in_module:

    # All of the run's files, without the gate.
    rule report:
        input:
            f"{RUN}/report.html",

else:

    # Rebuild tables and plots from the records that exist.
    rule report:
        input:
            sweep.draft,
        log:
            f"{RUN}/logs/report.log",
        localrule: True
        conda:
            sweep.no_conda
        params:
            run=sweep.run_path,
        shell:
            'exec "$BENCHGRID_PYTHON" "$BENCHGRID_JOB" report {params.run:q} >&2 2> {log:q}'


# Measure what is missing, write the results to the baseline, and report against that.
rule update_baseline:
    input:
        plan=f"{RUN}/plan.json",
        aggregate=f"{TASKS}/aggregate.jsonl",
    log:
        f"{RUN}/logs/update_baseline.log",
    localrule: True
    conda:
        sweep.no_conda
    params:
        run=sweep.run_path,
        accept_lost=int(sweep.accept_lost),
    shell:
        'exec "$BENCHGRID_PYTHON" "$BENCHGRID_JOB" update_baseline {params.run:q} accept_lost={params.accept_lost} >&2 2> {log:q}'


# List the grid, and run no model.
rule plan:
    input:
        sweep.draft,
    log:
        f"{RUN}/logs/plan.log",
    localrule: True
    conda:
        sweep.no_conda
    params:
        run=sweep.run_path,
    shell:
        'exec "$BENCHGRID_PYTHON" "$BENCHGRID_JOB" plan {params.run:q} >&2 2> {log:q}'


include: "rules/measure.smk"
include: "rules/analyse.smk"
include: "rules/report.smk"


# Print the summary, and fail if the gate does. An included file cannot name the default target.
rule pass_gate:
    default_target: not sweep.in_module
    input:
        sweep.this_call,
        sweep.tables,
        verdict=f"{RUN}/verdict.json",
    output:
        f"{RUN}/passed.txt",
    log:
        f"{RUN}/logs/pass_gate.log",
    localrule: True
    conda:
        sweep.no_conda
    params:
        run=sweep.run_path,
    shell:
        'exec "$BENCHGRID_PYTHON" "$BENCHGRID_JOB" pass_gate {params.run:q} >&2 2> {log:q}'


onstart:
    sweep.on_start()


onerror:
    sweep.on_error()
