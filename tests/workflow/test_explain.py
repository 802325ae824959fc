"""`benchgrid explain` on the cells of one sweep."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from benchgrid.core.errors import UsageError
from benchgrid.core.run import Run
from benchgrid.explain.other_side import other_side
from benchgrid.launch.repro import spec_of
from projects import ROOT, needs_xla, wait_for

sharing_the_sweep = pytest.mark.xdist_group("explain")
SOURCE = (ROOT / "tests/cases/faulty_operators.py").read_text()
ACTIVATION = f"faulty.py:{SOURCE[: SOURCE.index('self.act(wide)')].count(chr(10)) + 1}"


def measured(project, model, backends, **config):
    shutil.copy(ROOT / "tests/cases/faulty_operators.py", project.folder / "faulty.py")
    own = {name: {"compiler": f"faulty.py:{name}"} for name in backends.split(",") if f"\n{name} =" in SOURCE}
    config = {"measure": "accuracy", "threads": 1, "define": {"backends": own}, **config}
    project.suite(entries={model: {"factory": f"faulty.py:{model}", "batch_size": 4}})
    project.said = project.snakemake("--cores", "2", backends=backends, **config).stdout
    return project


def explain(project, *words):
    command = ["benchgrid", "explain", "results/mine", *words, "--json"]
    done = subprocess.run(command, cwd=project.folder, env=project.env, stdout=subprocess.PIPE, check=True)
    print((found := json.loads(done.stdout))["text"])
    return found


def named(found):
    return [(each["operator"], each["module"]) for each in found["culprits"]]


def status_of(script, **variables):
    text = Path(script).read_text()
    assert len(text.splitlines()) <= 60
    assert "import benchgrid" not in text
    assert "hf_secret" not in text
    return subprocess.run([sys.executable, script], cwd="/", env={**os.environ, **variables}).returncode


@pytest.fixture(scope="module")
def swept(shared_project):
    backends = "wrong_gelu_and_silu,wrong_after_a_view,raises_and_is_wrong"
    return measured(shared_project, "net", backends, variables=[{"env": {"HF_TOKEN": "hf_secret"}}])


@sharing_the_sweep
def test_the_printed_command_finds_two_faults_and_the_page_shows_them(swept):
    (command,) = (line for line in swept.said.splitlines() if "explain" in line and "gelu" in line)
    assert command.strip() in (swept.run / "diff.md").read_text()
    page = (swept.run / "report.html").read_bytes()
    found = explain(swept, *shlex.split(command)[3:])
    assert named(found) == [("aten.gelu", "blocks.0.act"), ("aten.silu", "blocks.2.act")]
    assert (found["culprits"][1]["source"], found["faults"][0]["also_in"]) == (ACTIVATION, ["blocks.3.act"])
    assert status_of(found["repro"], MENDED="1") == 0
    assert "[4, 4, 4]" in Path(found["repro"]).read_text()
    assert page != (swept.run / "report.html").read_bytes()
    run = Run.open(swept.run)
    record = run.slots(spec := spec_of(run, "wrong_gelu_and_silu"))[0].outcome()
    assert run.slots(spec)[0].findings_on(record)["text"] == found["text"]
    record.origin.ended = "later"
    assert run.slots(spec)[0].findings_on(record) is None


@sharing_the_sweep
@pytest.mark.long
def test_a_fault_that_needs_a_view_and_its_user_names_both(swept):
    # As under nohup: its shell ends while it searches.
    command = "benchgrid explain results/mine wrong_after_a_view --json >found 2>log &"
    swept.call(f"{command} until grep -q building log; do sleep 0.1; done")
    wait_for(lambda: (swept.folder / "found").read_text().endswith("}\n"))
    found = json.loads((swept.folder / "found").read_text())
    assert named(found) == [("aten.cumsum", ""), ("aten.transpose", "")]
    assert status_of(found["repro"]) == 1


@sharing_the_sweep
@pytest.mark.long
def test_an_error_does_not_hide_a_wrong_answer(swept):
    found = explain(swept, "raises_and_is_wrong")
    assert named(found) == [("aten.tanh", "blocks.1.act"), ("aten.silu", "blocks.2.act")]
    assert "no kernel for this" in found["faults"][0]["what"]


@sharing_the_sweep
def test_a_spent_budget_accuses_nothing(swept):
    found = explain(swept, "wrong_after_a_view", "--budget", "0.5")
    assert (found["finished"], found["culprits"], found["repro"]) == (False, [], None)


@sharing_the_sweep
def test_the_other_side_is_a_backend_a_variant_or_a_run(swept):
    run = Run.open(swept.run)
    spec = spec_of(run, "wrong_after_a_view")
    sides = [
        other_side(run, spec, name) for name in (None, "Inductor", "raises_and_is_wrong", str(swept.run))
    ]
    assert [side.spec.cell.backend for side in sides] == [
        *("eager", "inductor", "raises_and_is_wrong", "wrong_after_a_view")
    ]
    assert other_side(run, spec, "freezing").spec.variables["TORCHINDUCTOR_FREEZING"] == "1"
    with pytest.raises(UsageError, match="Did you mean 'eager'"):
        other_side(run, spec, "eagre")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "backend", "mode", "culprit"),
    [
        ("net", "wrong_backward", "train", ("aten.tanh_backward", "blocks.1.act")),
        pytest.param(
            "net", "wrong_in_every_tenth_step", "eval", ("aten.silu", "blocks.2.act"), marks=pytest.mark.long
        ),
        pytest.param(
            "with_graph_breaks", "crashes", "eval", ("aten.silu", "blocks.1.act"), marks=pytest.mark.long
        ),
        pytest.param(
            "with_selu",
            "lazy",
            "train",
            ("aten.elu_backward", "blocks.1.act"),
            marks=[needs_xla, pytest.mark.long],
        ),
        pytest.param(
            "with_dropout",
            "openxla",
            "train",
            ("aten.dropout", "blocks.1.act"),
            marks=[needs_xla, pytest.mark.long],
        ),
    ],
)
def test_a_fault_is_named_with_a_script_that_shows_it(project, model, backend, mode, culprit):
    found = explain(measured(project, model, backend, modes=mode), backend)
    assert named(found) == [culprit]
    assert status_of(found["repro"], MENDED="1") == (backend in ("lazy", "openxla"))


@pytest.mark.slow
def test_rounding_that_adds_up_has_no_culprit(project):
    found = explain(measured(project, "deep", "rounds_badly"), "rounds_badly")
    assert found["culprits"] == []
    errors = [row["error"] for row in found["growth"]]
    assert errors == sorted(errors)
    assert errors[0] < 1e-4 < errors[-1]


@pytest.mark.slow
@pytest.mark.long
def test_a_slow_operator_is_ranked_first_and_an_equal_side_accuses_nothing(project):
    found = explain(measured(project, "net", "slow_silu", measure="counts"), "slow_silu")
    assert named(found)[0] == ("aten.silu", "blocks.2.act")
    assert found["between_ms"]
    assert found["compile_s"]["all"][0] > 0
    found = explain(project, "slow_silu", "--against", "fullgraph")
    assert found["culprits"] == []
    assert found["settings"] == {"torch.compile(fullgraph=)": ["(absent)", "True"]}


@pytest.mark.slow
@needs_xla
@pytest.mark.long
def test_xlas_fallbacks_transfers_and_recompiles_have_their_lines(project):
    found = explain(measured(project, "grows_and_falls_back", "lazy", measure="counts"), "lazy")
    lines = {
        each["kind"]: SOURCE.splitlines()[int(each["source"].split(":")[1]) - 1] for each in found["sites"]
    }
    assert "F.pad" in lines["recompile"]
    assert ".item()" in lines["transfer"]
    assert "fallback" in lines
