"""Keeps the terminal to what a user needs: our line for each cell takes the place of Snakemake's blocks.

Snakemake's log file keeps everything, and so does the terminal with --verbose.
"""

import logging
import re

from snakemake.logging import logger
from snakemake_interface_logger_plugins.common import LogEvent

from benchgrid.core.redaction import redacted
from benchgrid.core.secrets import KNOWN
from benchgrid.pipeline.invocation import Invocation

# How two of Snakemake's messages begin.
NOTHING_TO_DO, A_JOB_FAILED = "Nothing to be done", "Exiting because a job execution failed"


def keep_secrets_out_of_the_log() -> None:
    """Snakemake logs the command that was typed, and in a cluster's job its --config in base64."""

    def redact(record: logging.LogRecord) -> bool:
        for name, value in vars(record).items():
            if isinstance(value, str):
                setattr(record, name, re.sub(r"base64//\S+", "base64//...", redacted(value)))
        return True

    if KNOWN:
        logger.addFilter(redact)


def quieten_terminal(invocation: Invocation, folder: str) -> None:
    def is_shown(record: logging.LogRecord) -> bool:
        event = getattr(record, "event", None)
        if event == LogEvent.WORKFLOW_STARTED:
            return invocation.is_dry_run
        if invocation.only_looks or event == LogEvent.SHELLCMD or str(record.msg).startswith(NOTHING_TO_DO):
            return True
        if event == LogEvent.JOB_ERROR:
            return not any(log.startswith(folder) for log in vars(record)["log"])
        failed_command = getattr(record, "exception", None) == "RuleException" or str(record.msg).startswith(
            A_JOB_FAILED
        )
        return record.levelno >= logging.WARNING and not failed_command

    for handler in logger.handlers if not logger.isEnabledFor(logging.DEBUG) else []:
        if isinstance(handler, logging.StreamHandler) and not isinstance(handler, logging.FileHandler):
            handler.addFilter(is_shown)
