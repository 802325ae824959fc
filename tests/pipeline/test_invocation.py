"""All that we use of Snakemake's `workflow` and log, on a toy. A failure means that Snakemake has changed."""

import json
import sys
from unittest import mock

import pytest

from benchgrid.pipeline.invocation import Invocation
from benchgrid.pipeline.log_filter import A_JOB_FAILED, NOTHING_TO_DO

pytestmark = pytest.mark.xdist_group("invocation")
TOY = """
import json, logging
from snakemake.logging import logger
from benchgrid.pipeline.invocation import Invocation

invocation, seen = Invocation(workflow), {"events": {}}

def note(**facts):
    seen.update(facts)
    with open(f"seen-{invocation.is_main_process}.json", "w") as file:
        json.dump(seen, file, default=str)

class Listener(logging.Handler):
    def emit(self, record):
        event = str(getattr(record, "event", ""))
        seen["events"].setdefault(event, {name: str(value) for name, value in vars(record).items()})
        note()

logger.addHandler(Listener())
note(**vars(invocation), prefixed=invocation.prefixed("results"), limit=invocation.limit_memory(100))

rule all:
    input: "made", "failed"
rule made:
    input: lambda wildcards: note(submits=invocation.submits) or []
    output: "made"
    resources: mem_mb=500
    shell: "echo {resources.mem_mb} > {output}"
rule failed:
    output: "failed"
    log: "failed.log"
    shell: "false"
onstart:
    note(had_rate_limiter=bool(workflow.scheduler.job_rate_limiter))
    invocation.before_the_first_job("made")
"""
PARENT = """
module toy:
    snakefile: "toy.smk"
    prefix: "inner"
use rule * from toy as toy_*
rule mine:
    input: "inner/made"
    run: pass
"""


def call(project, *words, snakefile="toy.smk"):
    for name, text in {"toy.smk": TOY, "parent.smk": PARENT, "toy.yaml": "a: b"}.items():
        (project.folder / name).write_text(text)
    said = project.call(["snakemake", "--cores", "2", "-s", snakefile, *words]).stdout
    return {**json.loads((project.folder / "seen-True.json").read_text()), "said": said}


@pytest.fixture(scope="module")
def seen(shared_project):
    flags = ["--keep-going", "--configfile", "toy.yaml"]
    return call(shared_project, *flags, "--default-resources", "runtime=2h", "site=cpu")


def test_what_is_known_while_parsing(seen):
    assert (seen["in_module"], seen["only_looks"], seen["cores"], seen["submits"]) == (False, False, 2, False)
    assert [path.rpartition("/")[2] for path in seen["config_files"]] == ["toy.yaml"]
    assert (seen["default_resources"]["runtime"], seen["default_resources"]["site"]) == ("120", "cpu")


def test_memory_can_be_limited_and_the_rate_limiter_is_where_we_drop_it(seen, shared_project):
    assert ((shared_project.folder / "made").read_text(), seen["had_rate_limiter"]) == ("100\n", True)


def test_log_events_have_the_fields_that_we_read(seen):
    assert "stats" in seen["events"]["run_info"]
    assert {"jobid", "output"} <= set(seen["events"]["job_info"])
    assert "job_id" in seen["events"]["job_finished"]
    assert {"rule_name", "log"} <= set(seen["events"]["job_error"])
    assert seen["events"]["error"]["exception"] == "RuleException"
    assert A_JOB_FAILED in seen["said"]


def test_a_dry_run_is_told_apart_and_the_users_limit_is_kept(project):
    (project.folder / "made").touch()
    seen = call(project, "made", "--dry-run", "--resources", "mem_mb=70")
    assert (seen["only_looks"], seen["is_dry_run"], seen["limit"]) == (True, True, 70)
    assert NOTHING_TO_DO in seen["said"]


def test_a_module_knows_its_prefix(project):
    seen = call(project, "mine", snakefile="parent.smk")
    assert (seen["in_module"], seen["prefixed"]) == (True, "inner/results")
    assert (project.folder / "seen-False.json").exists()  # the `run:` rule's own process


@pytest.mark.parametrize(
    ("words", "facts"),
    [
        ("--config run=plan", {"measures"}),
        ("plan report", set()),
        ("plan all", {"measures"}),
        ("--dag=mermaid-js", {"measures", "only_looks"}),
        ("-S", {"measures", "only_looks"}),
        ("-kF", {"measures", "forces_measuring"}),
        ("--forcerun=bench_time_model", {"measures", "forces_measuring"}),
        ("-R write_page --until measure_cell", {"measures"}),
        ("bench_update_baseline", {"measures", "updates_baseline"}),
        ("--config run=update_baseline", {"measures"}),
        ("--cores of-another-program --help", {"measures"}),
    ],
)
def test_what_the_typed_words_ask_for(monkeypatch, capsys, words, facts):
    monkeypatch.setattr(sys, "argv", ["snakemake", *words.split()])
    workflow = mock.MagicMock(**{"output_settings.dryrun": False})
    known = vars(Invocation(workflow))
    assert set(filter(known.get, ("measures", "only_looks", "forces_measuring", "updates_baseline"))) == facts
    assert capsys.readouterr() == ("", "")
