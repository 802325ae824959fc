"""Every use of what Snakemake does not promise to keep. tests/pipeline has a test for each."""

from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from snakemake.common import NOTHING_TO_BE_DONE_MSG as NOTHING_TO_DO
from snakemake.io import IOFile
from snakemake.scheduling.job_scheduler import _ERROR_MSG_FINAL as A_JOB_FAILED

__all__ = ["A_JOB_FAILED", "NOTHING_TO_DO", "Invocation", "finds_profile"]
DEFAULT_RATE_LIMIT = (100, 1)


def finds_profile(name: str) -> bool:
    from snakemake.cli import get_profile_dir

    return bool(get_profile_dir(name))


class Invocation:
    """One call of Snakemake, from the Snakefile's `workflow` and `rules`.

    The attributes are known while the Snakefile is parsed, and all else once the DAG is being built.
    """

    def __init__(self, workflow: Any, rules: Any) -> None:
        self._workflow, self._rules, self._modifier = workflow, rules, workflow.modifier
        self.is_main_process: bool = workflow.is_main_process
        """False where a cluster's job or another workflow's `run:` rule parses the Snakefile again."""
        self.in_module = not self._modifier.is_main_snakefile()
        self.is_dry_run: bool = workflow.output_settings.dryrun
        self.config_files = list(map(Path, workflow.overwrite_configfiles))
        self.cores: int = workflow.resource_settings.cores or 1
        # Snakemake has turned sizes and times, such as 2h, into numbers.
        self.default_resources = {
            name: str(each.raw if each.is_evaluable() else each.value).strip("'\"")
            for name, each in (workflow.resource_settings.default_resources or {}).items()
        }

    def prefixed(self, path: str) -> str:
        """Where a module's `prefix` puts an output."""
        return str(self._modifier.modify_path(path, "output"))

    @property
    def executes(self) -> bool:
        """False for --dry-run, --touch, --summary and their like."""
        plugin = self._workflow.executor_plugin
        return bool(plugin) and not (plugin.common_settings.dryrun_exec or plugin.common_settings.touch_exec)

    @property
    def submits(self) -> bool:
        return self.executes and self._workflow.executor_plugin.common_settings.non_local_exec

    def _among(self, rules: set[Any]) -> set[str]:
        """Our own names for those rules, whatever a module calls them."""
        names = {rule.name for rule in rules}
        return {own for own, proxy in self._rules._rules.items() if proxy.rule.name in names}

    @cached_property
    def target_rules(self) -> set[str]:
        return self._among(self._workflow.dag.targetrules)

    @property
    def has_other_targets(self) -> bool:
        """Files, or rules of the workflow that imports ours."""
        dag = self._workflow.dag
        return bool(dag.targetfiles) or len(dag.targetrules) > len(self.target_rules)

    @cached_property
    def forced_rules(self) -> set[str]:
        return self._among(self._workflow.dag.forcerules)

    @property
    def forced_files(self) -> set[str]:
        """Adding an output has the effect of `--forcerun FILE`, without making it a target."""
        return self._workflow.dag.forcefiles

    def unfinished_outputs(self) -> set[str]:
        return {str(path) for job in self._workflow.dag.needrun_jobs() for path in job.output}

    def cancel_retries(self, output: str) -> None:
        """`retries` alone would try a job again whatever ended it."""
        job = next(job for job in self._workflow.dag.needrun_jobs() if output in job.output)
        job.attempt = job.restart_times + 1

    def cluster_job_id(self, output: str) -> str | None:
        """Of a job that waits in the queue, also of a call that was killed."""
        job = SimpleNamespace(output=[IOFile(output)])
        return next(iter(self._workflow.persistence.external_jobids(job)), None)

    def drop_metadata(self, output: str) -> None:
        """As --drop-metadata does for all jobs, which is not ours to set in another workflow."""
        self._workflow.persistence.cleanup_metadata(IOFile(output))

    def drop_backup(self, output: str) -> None:
        """Of an `update` output. One that a killed call has left would fail the next job."""
        self._workflow.persistence.cleanup_backup(Path(output))

    @property
    def keeps_metadata(self) -> bool:
        """As in another workflow, or without our profile. Only a call that executes has these settings."""
        settings = self._workflow.execution_settings
        return self.in_module or bool(settings and settings.keep_metadata)

    @property
    def memory_limit_mb(self) -> int | None:
        return self._workflow.global_resources.get("mem_mb").value

    def limit_memory(self, megabytes: int) -> None:
        """A default for `--resources mem_mb`, which a profile cannot work out."""
        if self.memory_limit_mb is None:
            self._workflow.global_resources["mem_mb"] = megabytes

    def drop_default_rate_limit(self) -> None:
        """No option turns it off, and each job adds an endless timer: a fifth of a core after fifty."""
        settings = self._workflow.scheduling_settings
        limit = settings.max_jobs_per_timespan
        if limit and (limit.max_jobs, limit.timespan) == DEFAULT_RATE_LIMIT:
            settings.max_jobs_per_timespan = None
