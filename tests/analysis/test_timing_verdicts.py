import math
import random

import pytest

from benchgrid.analysis.results import collect
from benchgrid.analysis.stored import judge_cost
from benchgrid.baselines.locate import Location
from benchgrid.core import stats
from benchgrid.core.errors import UsageError
from benchgrid.core.files import hash_file, write_json
from benchgrid.core.pair import Pair, Session
from benchgrid.grid.envs import from_requirements, has_xla_wheel
from benchgrid.launch import intervals
from benchgrid.launch.intervals import round_ratio, step_ratio
from benchgrid.launch.pair import usable
from benchgrid.launch.rounds import Turn
from benchgrid.pipeline import stages


def rounds(ratio, noise=0.01, count=40, seed=0):
    generator = random.Random(seed)
    return [math.log(ratio) + generator.gauss(0, noise) for _ in range(count)]


@pytest.mark.parametrize(
    ("ratio", "noise", "verdict"),
    [
        (1, 0.01, "same"),
        (1.05, 0.01, "regressed"),
        (0.9, 0.01, "improved"),
        (1, 0.2, "inconclusive"),
        (1.02, 0.01, "inconclusive"),
    ],
)
def test_a_verdict_needs_the_whole_interval(ratio, noise, verdict):
    assert stats.decide(round_ratio(rounds(ratio, noise), 1), 0.02) == verdict


def test_a_few_disturbed_rounds_change_nothing():
    assert stats.decide(round_ratio([*rounds(1), 2, 3, 1.5], 1), 0.02) == "same"


def test_the_trimmed_interval_covers_the_truth():
    estimates = [intervals.trimmed_ratio(rounds(1, count=14, seed=seed), 0.95) for seed in range(1500)]
    assert sum(low <= 1 <= high for _, low, high in estimates) / 1500 == pytest.approx(0.95, abs=0.02)


def test_more_cells_widen_each_interval():
    assert round_ratio(rounds(1), 100).high > round_ratio(rounds(1), 1).high


def test_a_short_session_does_not_erase_a_verdict():
    assert (
        stats.decide(step_ratio([Session(rounds(1.5)), Session(rounds(1.5, count=2))], 1), 0.02)
        == "regressed"
    )


def test_a_noisy_session_counts_for_less():
    good, noisy = (Session(rounds(1, noise, count)) for noise, count in ((0.01, 40), (0.2, 6)))
    assert stats.decide(step_ratio([good, noisy], 1), 0.02) == "same"


def test_a_pair_that_was_never_timed_in_turns_fails_the_run(project):
    run = project.suite("linear").made_up_run(compare="eager,inductor")
    assert stages.judge_run(run, collect(run), None).fails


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
    ("ratios", "verdict"),
    [
        ([1, 1.14, 1, 1], "same"),
        ([1.05, 0.92, 1.05, 1.05, 1.2, 1.05], "regressed"),
        ([1, 1.14, 1], "inconclusive"),
        ([1, 1.14, 1, 0.87, 1, 1.14], "inconclusive"),
    ],
)
def test_two_thirds_of_the_sets_outvote_an_unlucky_process(ratios, verdict):
    assert stats.decide(step_ratio([Session(rounds(ratio)) for ratio in ratios], 1), 0.02) == verdict


def test_a_lucky_pair_of_processes_is_outvoted_by_a_fresh_one():
    lucky, fresh = (Session(rounds(ratio, 0.002)) for ratio in (1.06, 1.0))
    assert stats.decide(step_ratio([lucky, fresh], 1), 0.02) == "inconclusive"


@pytest.mark.parametrize(
    ("sides", "fails"), [("base,channels_last", True), ("eager,inductor", False), ("fp32,BFloat16", False)]
)
def test_slower_fails_a_run_except_between_backends_or_precisions(project, sides, fails):
    run = project.suite("linear").made_up_run(compare=sides)
    ((a, b),) = run.plan.pairs
    costs = {"compile_s": None, "peak_mem_mb": 500}
    stored = {"format": 1, "sessions": [{"rounds": rounds(1.3), "a": costs, "b": costs}]}
    write_json(Pair(a.spec, b.spec).path(run.root, run.plan.settings), stored)
    diff = stages.judge_run(run, collect(run), None)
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
    diff = stages.judge_run(run, collect(run), Location(stored.root))
    (step,) = (each for each in diff.cells[0].differences if each.metric == "step_ms")
    assert (step.verdict, step.why, diff.fails) == ("incomparable", why, False)


@pytest.mark.parametrize(("load", "verdict"), [(0.0, "regressed"), (0.5, "inconclusive")])
def test_a_compile_beside_other_work_is_no_regression(project, load, verdict):
    stored = project.suite("linear").made_up_run(run="stored", replicates=3, backends="inductor")
    slow = {"metrics": {"compile_s": 5.0}, "conditions": {"load_while_compiling": load}}
    run = project.made_up_run(lambda cell: slow, replicates=3, backends="inductor")
    diff = stages.judge_run(run, collect(run), Location(stored.root))
    assert [each.verdict for each in diff.cells[0].differences if each.metric == "compile_s"] == [verdict]


@pytest.mark.parametrize(
    ("calm", "both", "kept"), [(20, True, {0.05}), (5, True, {0.05, 0.4}), (20, False, {0.05, 0.4})]
)
def test_rounds_that_a_neighbour_disturbed_are_set_aside_while_enough_remain(calm, both, kept):
    rounds = [(Turn(0, False), Turn(0.05, False))] * calm + [(Turn(0, both), Turn(0.4, True))] * 80
    assert {b.log_ms for _, b in usable(rounds)} == kept
