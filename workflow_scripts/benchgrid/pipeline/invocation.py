"""All that we read or set of the Snakefile's `workflow`. tests/pipeline has a test for each."""

import sys
from argparse import Namespace
from contextlib import redirect_stderr, redirect_stdout, suppress
from io import StringIO
from pathlib import Path
from typing import Any, cast

from benchgrid.pipeline.jobs import RULES

# With one of these options Snakemake runs no job. One that is not listed only costs a needless lock.
LOOKING = (
    "dag",
    "rulegraph",
    "filegraph",
    "d3dag",
    "summary",
    "detailed_summary",
    "lint",
    "list_rules",
    "list_target_rules",
)
NOT_MEASURING = {"plan", "report"}


def options_in(words: list[str]) -> Namespace:
    """The `workflow` learns its targets only after the Snakefile is parsed, and most options never."""
    from snakemake.cli import get_argument_parser  # it takes a second, which a direct call is spared

    parser = get_argument_parser()
    # The words may be those of a program that calls Snakemake's API.
    with suppress(Exception, SystemExit), redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        return cast(Namespace, parser.parse_known_args(words[1:])[0])
    return cast(Namespace, parser.parse_args([]))


class Invocation:
    """One call of Snakemake, as it is known while the Snakefile is parsed."""

    def __init__(self, workflow: Any) -> None:
        self._workflow, self._modifier = workflow, workflow.modifier
        self.is_main_process: bool = workflow.is_main_process
        """False where a cluster's job or another workflow's `run:` rule parses the Snakefile again."""
        self.in_module = not self._modifier.is_main_snakefile()
        self.is_dry_run: bool = workflow.output_settings.dryrun
        self.words = list(sys.argv)
        options = options_in(self.words)
        targets, forced = set(options.targets), set(options.forcerun or ())
        self.only_looks = self.is_dry_run or any(getattr(options, name) for name in LOOKING)
        self.measures = self.in_module or not (targets and targets <= NOT_MEASURING)
        # In a module, a rule's name may have a prefix.
        self.forces_measuring: bool = options.forceall or any(name.endswith(RULES) for name in forced)
        named = {*targets, *forced, *options.until, *options.prioritize}
        self.updates_baseline = any(name.endswith("update_baseline") for name in named)
        self.config_files = list(map(Path, workflow.config_settings.configfiles))
        self.cores: int = workflow.resource_settings.cores or 1
        # Snakemake has turned sizes and times, such as 2h, into numbers.
        self.default_resources = {
            name: str(each.raw if each.is_evaluable() else each.value).strip("'\"")
            for name, each in (workflow.resource_settings.default_resources or {}).items()
        }

    def prefixed(self, path: str) -> str:
        """Where a module's `prefix` puts an output."""
        return str(self._modifier.modify_path(path, "output"))

    def limit_memory(self, megabytes: int) -> int:
        """Gives `--resources mem_mb` a default, which a profile cannot work out. Returns the limit."""
        if (given := self._workflow.global_resources.get("mem_mb").value) is None:
            self._workflow.register_resource("mem_mb", megabytes)
        return int(given or megabytes)

    @property
    def submits(self) -> bool:
        """Known only once the DAG is being built."""
        plugin = self._workflow.executor_plugin
        return bool(plugin and plugin.common_settings.non_local_exec and not self.is_dry_run)

    def before_the_first_job(self, updated_folder: str) -> None:
        # Each job would add an endless timer to the local scheduler: a fifth of a core after fifty.
        if not self.submits:
            self._workflow.scheduler.job_rate_limiter = None
        # The backup that a killed call has left would fail the next job.
        self._workflow.persistence.cleanup_backup(Path(updated_folder))


class DirectInvocation(Invocation):
    """Of `benchgrid.measure`, which has a config and no command line, as a module does."""

    def __init__(self) -> None:
        self.in_module = self.measures = True
        self.only_looks = self.forces_measuring = self.updates_baseline = False
        self.cores = 1

    def prefixed(self, path: str) -> str:
        return path
