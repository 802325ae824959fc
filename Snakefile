"""benchgrid: plan, measure, aggregate, diff, plot. README.md says how to run it."""

import sys

from snakemake.utils import min_version

min_version("9.20")
sys.path.insert(0, str(workflow.current_basedir.join("workflow_scripts")))

from benchgrid.workflow import Workflow


configfile: str(workflow.current_basedir.join("config.yaml"))


sweep = Workflow(workflow, config)


include: "rules/measure.smk"
include: "rules/conclude.smk"


# A target has no output, so it always runs, and a handler always sets the exit status.


rule all:
    default_target: True
    localrule: True
    input:
        sweep.stamps("plot"),
    shell:
        "true"


rule plan:
    """List the grid, and run no model."""
    localrule: True
    shell:
        "true"


rule report:
    """Rebuild tables and plots from the records that exist."""
    localrule: True
    input:
        sweep.stamps("plot"),
    shell:
        "true"


rule update_baseline:
    """Measure what is missing, and write the results to the baseline."""
    localrule: True
    input:
        sweep.stamps("plot"),
    shell:
        "true"


onstart:
    sweep.start()


onsuccess:
    sweep.finish()


onerror:
    sweep.finish()
