# benchgrid: plan, measure, aggregate, diff, plot. README.md says how to run it.

import sys

from snakemake.utils import min_version

min_version("9.27")
sys.path.insert(0, str(workflow.current_basedir.join("workflow_scripts")))

from benchgrid.pipeline.sweep import sweep_for
from benchgrid.report.captions import CAPTIONS


configfile: str(workflow.current_basedir.join("config.yaml"))


sweep = sweep_for(workflow, rules, config)
RUN = sweep.folder


rule all:
    input:
        f"{RUN}/passed.txt",


# Rebuild tables and plots from the records that exist. In a module: measure too, and do not gate.
rule report:
    input:
        f"{RUN}/report.html" if sweep.in_module else f"{RUN}/passed.txt",


# Measure what is missing, and write the results to the baseline.
rule update_baseline:
    input:
        f"{RUN}/passed.txt",


# List the grid, and run no model.
rule plan:
    input:
        sweep.plan_table,
    log:
        f"{RUN}/logs/plan.log",
    localrule: True
    conda:
        sweep.active_env
    params:
        run=sweep.root,
    shell:
        'exec "$BENCHGRID_PYTHON" "$BENCHGRID_JOB" plan {params.run:q} >&2 2> {log:q}'


include: "rules/measure.smk"
include: "rules/analyse.smk"
include: "rules/report.smk"


# Print the summary, and fail if the gate does. An included file cannot name the default target.
rule pass_gate:
    default_target: not sweep.in_module
    input:
        plan=sweep.plan,
        verdict=f"{RUN}/verdict.json",
        page=f"{RUN}/report.html",
    output:
        f"{RUN}/passed.txt",
    log:
        f"{RUN}/logs/pass_gate.log",
    localrule: True
    conda:
        sweep.active_env
    params:
        run=sweep.root,
    shell:
        'exec "$BENCHGRID_PYTHON" "$BENCHGRID_JOB" pass_gate {params.run:q} >&2 2> {log:q}'


onstart:
    sweep.on_start()


onsuccess:
    sweep.on_success()


onerror:
    sweep.on_error()
