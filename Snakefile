# benchgrid: plan, measure, aggregate, diff, plot. README.md says how to run it.

import sys

from snakemake.utils import min_version

min_version("9.27")
sys.path.insert(0, str(workflow.current_basedir.join("workflow_scripts")))

from benchgrid.report.shown import SHOWN_LOG, SHOWN_PLOT, caption_of
from benchgrid.pipeline.workflow import Workflow, per_job


configfile: str(workflow.current_basedir.join("config.yaml"))


sweep = Workflow(workflow, config)


include: "rules/measure.smk"
include: "rules/stages.smk"


# Stamps are new in every call, so a target always runs, and a handler always sets the exit status.
rule all:
    default_target: not sweep.in_module
    input:
        sweep.everything,


# List the grid, and run no model.
rule plan:
    output:
        touch(sweep.stamps("plan")[0]),
    localrule: True


# Rebuild tables and plots from the records that exist.
rule report:
    input:
        sweep.stamps("plot"),


# Measure what is missing, and write the results to the baseline.
rule update_baseline:
    input:
        sweep.stamps("plot"),


onstart:
    sweep.start()


onsuccess:
    sweep.finish()


onerror:
    sweep.finish()
