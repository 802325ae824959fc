"""Each use of Snakemake's internals, on a toy workflow. A failure here means that Snakemake has changed."""

import json

import pytest

from benchgrid.pipeline.snakemake_internals import A_JOB_FAILED, NOTHING_TO_DO, finds_profile
from projects import ROOT

pytestmark = pytest.mark.xdist_group("internals")
TOY = """
import json, logging
from snakemake.logging import logger
from benchgrid.pipeline.snakemake_internals import Invocation

invocation, seen = Invocation(workflow, rules), {"events": {}}

def note(**facts):
    seen.update(facts)
    with open(f"seen-{invocation.is_main_process}.json", "w") as file:
        json.dump(seen, file, default=str)

if not invocation.is_main_process:
    note()

class Listener(logging.Handler):
    def emit(self, record):
        event = str(getattr(record, "event", ""))
        seen["events"].setdefault(event, {name: str(value) for name, value in vars(record).items()})
        if event == "run_info":
            note(unfinished=sorted(invocation.unfinished_outputs()))
        if event == "job_error" and record.rule_name == "given_up":
            invocation.cancel_retries("given_up")
        note()

def look(wildcards):
    if invocation.executes:
        invocation.limit_memory(100)
        invocation.drop_default_rate_limit()
    invocation.forced_files.add("outdated")
    names = "in_module is_dry_run config_files cores default_resources executes submits".split()
    note(has_other_targets=invocation.has_other_targets)
    note(**{name: getattr(invocation, name) for name in names}, prefixed=invocation.prefixed("results"))
    note(targets=sorted(invocation.target_rules), forced=sorted(invocation.forced_rules))
    logger.addHandler(Listener())
    return []

rule all:
    input: look, "outdated", "current", "retried", "given_up"
rule outdated:
    output: "outdated"
    shell: "echo anew > {output}"
rule current:
    input: look
    output: "current"
    shell: "echo anew > {output}"
rule retried:
    output: "retried"
    retries: 2
    resources: mem_mb=500
    shell: "echo {resources.mem_mb} >> tries-of-retried; false"
rule given_up:
    output: "given_up"
    log: "given_up.log"
    retries: 2
    shell: "echo try >> tries-of-given_up; false"
onerror:
    workflow.persistence.started(next(j for j in workflow.dag.jobs if j.name == "retried"), "7")
    note(ids=[invocation.cluster_job_id(output) for output in ("retried", "current")])
    kept = lambda: bool(workflow.persistence.metadata(rules.outdated.rule.output[0]))
    note(metadata=[kept(), invocation.drop_metadata("outdated"), kept()])
    note(rate_limiter=workflow.scheduler.job_rate_limiter)
"""
PARENT = """
module toy:
    snakefile: "toy.smk"
    prefix: "inner"
use rule * from toy as toy_*
rule mine:
    input: "inner/current"
    run: pass
"""


def call(project, *words, snakefile="toy.smk"):
    for name, text in {"toy.smk": TOY, "parent.smk": PARENT, "toy.yaml": "a: b"}.items():
        (project.folder / name).write_text(text)
    said = project.call(["snakemake", "--cores", "2", "-s", snakefile, *words]).stdout
    return {**json.loads((project.folder / "seen-True.json").read_text()), "said": said}


@pytest.fixture(scope="module")
def seen(shared_project):
    for name in ("outdated", "current"):
        (shared_project.folder / name).write_text("old\n")
    flags = ["--keep-going", "--forcerun", "retried", "--configfile", "toy.yaml"]
    return call(shared_project, *flags, "--default-resources", "runtime=2h", "site=cpu")


def test_what_is_known_while_parsing(seen):
    assert (seen["in_module"], seen["is_dry_run"], seen["cores"]) == (False, False, 2)
    assert [path.rpartition("/")[2] for path in seen["config_files"]] == ["toy.yaml"]
    assert (seen["default_resources"]["runtime"], seen["default_resources"]["site"]) == ("120", "cpu")


def test_the_executor_the_targets_and_the_forced_rules(seen):
    assert (seen["executes"], seen["submits"]) == (True, False)
    assert (seen["targets"], seen["forced"]) == (["all", "retried"], ["retried"])
    assert not seen["has_other_targets"]


def test_metadata_can_be_dropped(seen):
    assert seen["metadata"] == [True, None, False]


def test_a_file_that_we_force_is_made_again(seen, shared_project):
    assert seen["unfinished"] == ["given_up", "outdated", "retried"]
    contents = [(shared_project.folder / name).read_text() for name in ("outdated", "current")]
    assert contents == ["anew\n", "old\n"]


def test_retries_can_be_cancelled(seen, shared_project):
    assert (shared_project.folder / "tries-of-given_up").read_text().split() == ["try"]


def test_memory_can_be_limited(seen, shared_project):
    assert (shared_project.folder / "tries-of-retried").read_text().split() == ["100"] * 3


def test_the_rate_limit_can_be_dropped(seen):
    assert seen["rate_limiter"] is None


def test_a_clusters_job_id_is_kept_by_output(seen):
    assert seen["ids"] == ["7", None]


def test_log_events_have_the_fields_that_we_read(seen):
    assert {"jobid", "output", "resources"} <= set(seen["events"]["job_info"])
    assert {"job_id"} <= set(seen["events"]["job_finished"])
    assert {"jobid", "rule_name", "rule_msg", "log", "aux"} <= set(seen["events"]["job_error"])
    assert seen["events"]["error"]["exception"] == "RuleException"
    assert A_JOB_FAILED in seen["said"]


@pytest.mark.parametrize("flag", ["--dry-run", "--touch", "--summary"])
def test_a_call_that_runs_nothing_is_told_apart(project, flag):
    (project.folder / "current").touch()
    seen = call(project, "current", flag)
    assert (seen["executes"], seen["is_dry_run"]) == (False, flag == "--dry-run")
    assert (NOTHING_TO_DO in seen["said"]) == (flag != "--summary")


def test_a_module_knows_its_prefix_and_its_rules_by_their_own_names(project):
    seen = call(project, "mine", "--forcerun", "toy_current", snakefile="parent.smk")
    assert (seen["in_module"], seen["prefixed"], seen["forced"]) == (True, "inner/results", ["current"])
    assert seen["has_other_targets"]
    assert (project.folder / "seen-False.json").exists()  # the `run:` rule's own process


def test_a_profile_is_found_as_snakemake_finds_it():
    assert finds_profile(str(ROOT / "profiles" / "slurm-cpu"))
    assert not finds_profile("absent")
