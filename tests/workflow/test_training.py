"""Clipping, accumulation, the compiled optimizer, and several devices."""

import shutil

import psutil
import pytest

from projects import HAS_XLA, ROOT, Project, needs_xla, read_csv

pytestmark = pytest.mark.slow
sharing_the_sweep = pytest.mark.xdist_group("training")
AS_REALLY_RUN = {
    "batch_size": 8,
    "accumulate": 2,
    "clip_grad_norm": 0.1,
    "optimizer": "AdamW",
    "wrap": "blocks.?",
}
CELLS = [
    ("aot_eager", "ddp"),
    ("aot_eager", "fsdp"),
    ("aot_eager", "compiled_autograd"),
    ("aot_eager", "whole_step"),
    *[("lazy", "fsdp"), ("openxla", "whole_step")] * HAS_XLA,
]
STALE_UNDER_SPMD = [("openxla", "ddp")] * HAS_XLA


def with_ranks(project):
    shutil.copy(ROOT / "tests/cases/ranks.py", project.folder / "models.py")
    return project


def only(cells):
    backends, variants = (list(dict.fromkeys(axis)) for axis in zip(*cells, strict=True))
    others = [(b, v) for b in backends for v in variants if (b, v) not in cells]
    skip = [{"backend": b, "variant": v, "reason": "not tested"} for b, v in others]
    return {"backends": backends, "variants": variants, "skip": skip, "modes": "train"}


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    project = with_ranks(Project(tmp_path_factory.mktemp("training")))
    project.suite(entries={"plain": {"factory": "models.py:plain", **AS_REALLY_RUN}})
    project.snakemake(measure="accuracy", **only(CELLS + STALE_UNDER_SPMD))
    return project


@sharing_the_sweep
@pytest.mark.parametrize(("backend", "variant"), CELLS)
def test_each_way_of_training_is_right_and_proven(swept, backend, variant):
    row = swept.results("backend", "variant")[backend, variant]
    assert [row[name] for name in ("status", "accuracy", "reason", "proven")] == ["ok", "pass", "", "true"]
    proofs = swept.record(row)["proofs"]
    if variant in ("ddp", "fsdp"):
        assert (row["devices"], row["parallel"]) == ("2", variant)
        assert int(row["collectives_per_step"]) > 0
        assert ("own part" in proofs["parallel"]["seen"]) == (variant == "fsdp")
        assert "only shares of one CPU" in row["notes"]
    elif variant == "whole_step":
        assert "the loss and the optimizer's step" in proofs["variant"]["seen"]


@sharing_the_sweep
@needs_xla
def test_openxla_under_spmd_is_caught_with_the_gradients_of_an_earlier_batch(swept):
    row = swept.results("backend", "variant")["openxla", "ddp"]
    assert (row["status"], row["accuracy"], row["proven"]) == ("ok", "fail", "true")
    assert row["reason"].startswith("gradient.") and "that it had not seen" in row["reason"]


@sharing_the_sweep
def test_the_losses_of_two_devices_are_those_of_one(swept):
    by_step = {}
    for row in read_csv(swept.run / "losses.csv"):
        if (row["backend"], row["variant"]) in CELLS:
            by_step.setdefault(row["step"], []).append(float(row["loss"]))
    assert [len(losses) for losses in by_step.values()] == [len(CELLS)] * 3
    assert all(losses == pytest.approx([losses[0]] * len(CELLS), 1e-4) for losses in by_step.values())
    assert by_step["3"][0] < by_step["1"][0]


@pytest.mark.long
def test_ranks_are_timed_in_turns_with_one_device(project):
    with_ranks(project).suite(
        entries={"awkward": {"factory": "models.py:awkward", "batch_size": 8, "accumulate": 3}}
    )
    project.snakemake(modes="train", variants="base,ddp", plots=True)
    alone, row = project.results("variant").values()
    assert [row[name] for name in ("status", "accuracy", "reason", "proven")] == ["ok", "pass", "", "true"]
    assert float(row["samples_per_s"]) == pytest.approx(3 * 8 * 1000 / float(row["step_ms_mean"]), 1e-4)
    assert (alone["devices"], alone["scaling_efficiency"]) == ("1", "")
    assert (project.run / "plots/scaling.png").exists()


@pytest.mark.long
def test_a_missing_all_reduce_and_a_sum_in_place_of_a_mean_are_caught(project):
    with_ranks(project).suite("no_all_reduce", "sums").snakemake(
        modes="train", variants="ddp", measure="accuracy"
    )
    missing, sums = project.results().values()
    assert (missing["status"], missing["accuracy"]) == ("invalid", "fail")
    assert "never exchanged their gradients" in missing["reason"]
    assert (sums["status"], sums["accuracy"]) == ("ok", "fail")
    assert "off by 1 of its size" in sums["reason"]


@pytest.mark.long
def test_a_failing_rank_costs_its_cell_and_is_named_with_its_own_cause(project):
    words = (
        with_ranks(project)
        .suite("hangs", "raises", "dies", "plain")
        .command(modes="train", variants="ddp", measure="counts", timeout=30)
    )
    words[words.index("--cores") + 1] = "2"
    project.call(words)
    rows = {model: (row["status"], row["reason"]) for model, row in project.results().items()}
    assert rows.pop("plain") == ("ok", "")
    assert rows.pop("raises") == ("error", "rank 1: ZeroDivisionError: division by zero")
    assert rows["dies"][0] == "crash"
    assert rows["dies"][1].startswith("rank 1: its process was killed by SIGKILL")
    assert "peer" not in rows["dies"][1]
    assert rows["hangs"][0] == "timeout"
    assert "rank 1 hangs at models.py:" in rows["hangs"][1]
    folders = [
        each.info["cwd"] for each in psutil.process_iter(["cwd", "cmdline"]) if "start.py" in str(each.info)
    ]
    assert str(project.folder) not in folders


@needs_xla
@pytest.mark.long
def test_writing_a_sharded_batch_is_no_compile_of_a_timed_step(project):
    (result,) = project.suite("linear").measured_here(backends="lazy", variants="fsdp", modes="train")
    assert (result.row.status, result.row.accuracy, result.row.step_ms > 0) == ("ok", "pass", True)
