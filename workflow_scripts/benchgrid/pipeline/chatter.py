"""Keeps Snakemake's log to what a user needs: our line for each cell takes the place of its blocks."""

import logging
import re
from collections.abc import Callable
from typing import Any

from benchgrid.core.text import one_line

JOB_EVENTS = {
    "workflow_started",
    "job_info",
    "job_started",
    "job_finished",
    "job_error",
    "progress",
    "run_info",
}
CHATTER = (
    *("Assuming unrestricted", "Building DAG", "Using shell", "Provided ", "Rules claiming", "Select jobs"),
    *("Execute ", "Touching output", "Conda environments", "Singularity containers", "RuleException"),
    *("Exiting because a job", "Shutting down", "At least one job", "Complete log", "Removing output"),
    *("Cleaning up SLURM", "No SLURM account", "No account was given", "Unable to guess SLURM"),
)
REFUSED = re.compile(
    r"(?:sbatch failed\. The error message was|submission failed with exception:) (.*)", re.DOTALL
)


class Chatter(logging.Filter):
    def __init__(self, snakemake: Any, is_submission: Callable[[str], bool], quiet: bool) -> None:
        super().__init__()
        self.snakemake, self.is_submission, self.quiet = snakemake, is_submission, quiet
        self.refusals: list[str] = []
        """Slurm's reasons for not taking a job, which only a job's block holds."""
        logging.getLogger("snakemake.logging").addFilter(self)

    def filter(self, record: logging.LogRecord) -> bool:
        message, event = str(record.msg).lstrip(), getattr(record, "event", None)
        submitted = self.is_submission(message)
        if event == "job_error" and (found := REFUSED.search(str(getattr(record, "rule_msg", message)))):
            self.refusals.append(one_line(found[1].partition("sbatch call")[0]))
        output = self.snakemake.output_settings
        if not self.quiet or output.verbose or output.printshellcmds or self.snakemake.dryrun:
            return True
        return not (submitted or event in JOB_EVENTS or message.startswith(CHATTER))
