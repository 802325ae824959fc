import shutil

import pytest

from benchgrid.analysis.stored import judge_cost
from benchgrid.baselines.locate import Location
from benchgrid.core.errors import UsageError
from benchgrid.core.files import hash_file
from benchgrid.grid.envs import from_requirements, has_xla_wheel
from benchgrid.pipeline import stages
from benchgrid.report.terminal import STRICTER


def test_a_pair_that_was_never_timed_in_turns_fails_the_run(project):
    run = project.suite("linear").made_up_run(compare="eager,inductor")
    assert not stages.judge_run(run, None).fails
    shutil.rmtree(run.root / "rounds")
    assert stages.judge_run(run, None).fails


def test_a_wheel_names_its_package_and_a_rebuilt_one_is_another_env(project):
    wheel, seen = project.folder / "torch_xla-2.8.0-cp311-cp311-linux_x86_64.whl", []
    (project.folder / "pins.txt").write_text(f"{wheel.as_uri()}\n")
    (project.folder / "all.txt").write_text("-r pins.txt\n")
    for build in ("one", "two"):
        wheel.write_text(build)
        hash_file.cache_clear()
        seen.append(from_requirements(project.folder / "all.txt"))
    assert seen[0].python != seen[1].python
    assert seen[0].versions.get("torch_xla") == ("2.8.0" if has_xla_wheel() else None)


@pytest.mark.parametrize(
    ("ms", "budget", "replicates", "wanted"),
    [(10.2, 60, 1, True), (13, 60, 1, False), (10.2, 0.1, 1, True), (10.2, 0.1, 2, False)],
)
def test_an_undecided_pair_gets_fresh_processes_within_its_budget(project, ms, budget, replicates, wanted):
    config = {"compare": "fp32,bf16", "compare_budget": budget, "replicates": replicates}
    project.suite("linear").made_up_run(lambda cell: {"ms": ms if cell.precision == "bf16" else 10}, **config)
    assert [not job.is_done for job in project.wanted(**config).jobs if job.rule == "time_model"] == [wanted]


@pytest.mark.parametrize(("ms", "is_said"), [(10.2, True), (13, False)])
def test_the_terminal_says_why_an_undecided_pair_has_a_wider_interval(project, ms, is_said):
    project.suite("linear")
    run = project.made_up_run(
        lambda cell: {"ms": ms if cell.precision == "bf16" else 10}, compare="fp32,bf16"
    )
    assert (STRICTER in stages.closing_lines(run, stages.judge_run(run, None))) == is_said


@pytest.mark.parametrize(
    ("sides", "fails"), [("base,channels_last", True), ("eager,inductor", False), ("fp32,BFloat16", False)]
)
def test_slower_fails_a_run_except_between_backends_or_precisions(project, sides, fails):
    ((_, b),) = project.suite("linear").plan(compare=sides).pairs
    run = project.made_up_run(lambda cell: {"ms": 13 if cell == b.cell else 10}, compare=sides)
    diff = stages.judge_run(run, None)
    verdicts = {name: reading.verdict for name, reading in diff.compared[0].readings.items()}
    assert (verdicts["step_ms"], verdicts["peak_mem_mb"], diff.fails) == ("regressed", "same", fails)


@pytest.mark.parametrize(
    ("sides", "message"),
    [
        ("eager", "name two things"),
        ("eager,bf16", "same kind"),
        ("previos,current", "Did you mean 'previous'?"),
        ("base,base", "both sides"),
    ],
)
def test_a_comparison_that_makes_no_sense_is_refused(project, sides, message):
    with pytest.raises(UsageError) as refusal:
        project.suite("linear").plan(compare=sides)
    assert message in str(refusal.value)


def test_the_shipped_envs_are_planned_without_being_built(project):
    cells = project.suite("linear").plan(compare="latest,previous", backends="eager,lazy").cells
    assert [bool(each.spec) for each in cells[:3]] == [True, True, False]


STEADY = [10, 10.1, 9.9, 10, 10.05]


@pytest.mark.parametrize(
    ("now", "again", "verdict", "why"),
    [
        (STEADY, [], "same", "1.000 times"),
        ([13], [], "inconclusive", "set replicates=5"),
        ([9, 13, 10, 12, 8], [], "inconclusive", "would settle it"),
        ([each * 1.3 for each in STEADY], [13, 13.1, 12.9], "regressed", "again when measured anew"),
        ([each * 1.3 for each in STEADY], STEADY, "inconclusive", "not when measured again"),
        ([each * 0.7 for each in STEADY], [], "improved", "0.700 times"),
    ],
)
def test_verdicts_against_a_stored_run(now, again, verdict, why):
    judged = judge_cost(now, STEADY, again, 0.02, 1)
    assert judged[0] == verdict
    assert why in judged[1]


@pytest.mark.parametrize(
    ("record", "config", "why"),
    [
        ({"hardware": "a GPU"}, {}, "the hardware differs (a CPU and a GPU)"),
        ({"threads": 8}, {}, "thread counts differ (2 and 8)"),
        ({}, {"batch_sizes": 16}, "batch sizes differ (4 and 16)"),
    ],
)
def test_unlike_runs_are_incomparable(project, record, config, why):
    stored = project.suite("linear").made_up_run(run="stored", replicates=3)
    run = project.made_up_run(lambda cell: {"ms": 99, **record}, replicates=3, **config)
    diff = stages.judge_run(run, Location(stored.root))
    (step,) = (each for each in diff.cells[0].differences if each.metric == "step_ms")
    assert (step.verdict, step.why, diff.fails) == ("incomparable", why, False)


@pytest.mark.parametrize(("load", "verdict"), [(0.0, "regressed"), (0.5, "inconclusive")])
def test_a_compile_beside_other_work_is_no_regression(project, load, verdict):
    stored = project.suite("linear").made_up_run(run="stored", replicates=3, backends="inductor")
    slow = {"metrics": {"compile_s": 5.0}, "conditions": {"load_while_compiling": load}}
    run = project.made_up_run(lambda cell: slow, replicates=3, backends="inductor")
    diff = stages.judge_run(run, Location(stored.root))
    assert [each.verdict for each in diff.cells[0].differences if each.metric == "compile_s"] == [verdict]
