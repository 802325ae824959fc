"""Speed-ups, ties, the gate and trends, from made-up records of cells that took turns."""

import statistics
from types import SimpleNamespace

import pytest

from benchgrid.analysis.compare import Reading
from benchgrid.analysis.deploy import advise
from benchgrid.analysis.history import add_to_history, read_points
from benchgrid.analysis.result import Link
from benchgrid.analysis.results import collect
from benchgrid.analysis.stored import judge_ratio, looks_changed
from benchgrid.analysis.summary import summarize
from benchgrid.analysis.trends import find_trends
from benchgrid.baselines.locate import Location
from benchgrid.core.cell import Cell
from benchgrid.core.run import Run
from benchgrid.core.settings import DeployLimits
from benchgrid.core.stats import Estimate
from benchgrid.pipeline import stages
from benchgrid.report.overview import fastest
from benchgrid.report.terminal import summary_lines

CONTROL = Cell("mine", "linear", "eval", "cpu", "eager", "fp32", "base", "current", 4)
BACKENDS = "eager,inductor,aot_eager"


def controls(plan):
    short = lambda cell: cell.label.removeprefix("linear eval ")  # noqa: E731
    specs = [each.spec for each in plan.cells if each.spec]
    return {short(spec.cell): spec.control and short(spec.control.cell) for spec in specs}


def test_a_chain_of_controls_joins_all_of_a_models_cells(project):
    plan = project.suite("linear").plan(backends="inductor,eager", precisions="bf16,fp32", batch_sizes="1,8")
    assert controls(plan) == {
        **{f"inductor {p} b{n}": f"eager {p} b{n}" for p in ("bf16", "fp32") for n in (1, 8)},
        **{f"eager bf16 b{n}": f"eager fp32 b{n}" for n in (1, 8)},
        "eager fp32 b8": "eager fp32 b1",
        "eager fp32 b1": None,
    }


def test_a_control_need_not_be_in_the_grid_and_has_the_variant_where_it_can(project):
    run = project.suite("linear").planning(backends="inductor", variants="freezing,channels_last").run
    run.save()
    assert controls(Run.open(run.root).plan) == {
        "inductor fp32 freezing b4": "eager fp32 b4",
        "inductor fp32 channels_last b4": "eager fp32 channels_last b4",
    }
    assert Run.open(run.root).plan.grid == run.plan.grid
    skipped = project.plan(backends="inductor", skip=[{"backend": "eager", "reason": "too slow"}])
    assert controls(skipped) == {"inductor fp32 b4": None}


def test_times_speedups_throughput_and_advice_divide(project):
    turns = {("eager", "bf16"): 0.5, ("inductor", "fp32"): 1.5, ("inductor", "bf16"): 4}
    run = project.suite("linear").made_up_run(
        lambda cell: {"ms": 7, "turns": turns.get((cell.backend, cell.precision))},
        backends="eager,inductor",
        precisions="fp32,bf16",
    )
    rows = [result.row for result in collect(run)]
    assert [row["speedup"] for row in rows] == pytest.approx([1, 1, 1.5, 4])
    assert [row["speedup_fp32"] for row in rows] == pytest.approx([1, 0.5, 1.5, 2])
    assert [7 / row["step_ms"] for row in rows] == pytest.approx([1, 0.5, 1.5, 2])
    assert [row["samples_per_s"] * 7 / 4000 for row in rows] == pytest.approx([1, 0.5, 1.5, 2])
    assert [row.paired for row in rows] == [None, True, True, True]
    assert [row["speedup_high"] / row["speedup"] for row in rows] == pytest.approx([1, 1, 1.02, 1.02])
    (advice,) = advise(collect(run), [], DeployLimits())
    assert (advice.best.cell.label, advice.within_noise) == ("linear eval inductor bf16 b4", False)
    assert advice.lead == pytest.approx(2 / 1.5)


@pytest.mark.parametrize(("second", "tie"), [(1.48, True), (1.4, False)])
def test_a_lead_inside_the_intervals_is_a_tie_everywhere(project, second, tie):
    turns = {"inductor": 1.5, "aot_eager": second}
    run = project.suite("linear").made_up_run(
        lambda cell: {"turns": turns.get(cell.backend)}, backends=BACKENDS
    )
    results = collect(run)
    (advice,) = advise(results, [], DeployLimits())
    assert advice.within_noise == tie
    assert "\n".join(summary_lines(summarize(results), run.plan)).count("tie for fastest") == 2 * tie
    assert fastest(results, run.plan).headline == ("A tie: aot_eager, inductor" if tie else "inductor")


def test_a_geomean_has_an_interval(project):
    run = project.suite("linear", "varied", "sleeps", "noisy").made_up_run(
        lambda cell: {"turns": 2}, backends="eager,inductor"
    )
    row = summarize(collect(run))[1]
    assert [row.geomean_low, row.geomean_high] == pytest.approx([2 / 1.02, 2 * 1.02], rel=1e-4)


def test_the_cells_that_stall_are_named_though_they_are_the_most(project):
    stalling = {"metrics": {"step_ms_mean": 20.0}}
    run = project.suite("linear").made_up_run(
        lambda cell: {} if cell.backend == "inductor" else stalling, backends=BACKENDS
    )
    results = collect(run)
    assert [each.notes[0].partition(" now")[0] for each in results] == [
        "it stalls",
        "its control stalls",
        "it stalls",
    ]
    assert [each.row.speedup for each in results] == pytest.approx([1, 2, 1])


def test_a_variant_with_fewer_threads_keeps_its_speedup_over_its_own_control(project):
    run = project.suite("linear").made_up_run(
        lambda cell: {"turns": 2, "threads": 2 if cell.variant == "base" else 1},
        backends="eager,inductor",
        variants="base,channels_last",
    )
    row = collect(run)[-1].row
    assert (row["speedup"], row.speedup_fp32) == (pytest.approx(2), None)


def test_a_withheld_speedup_is_not_made_up_from_the_times_and_is_timed_again(project):
    busy = {"ms": 1, "turns": "busy"}
    run = project.suite("linear").made_up_run(
        lambda cell: busy if cell.backend == "inductor" else {}, backends="eager,inductor", measure="time"
    )
    results = collect(run)
    assert (results[1].row.speedup, results[1].row.speedup_fp32) == (None, None)
    assert results[1].notes == ["no speed-up: a neighbour"]
    (advice,) = advise(results, [], DeployLimits())
    assert (advice.within_noise, advice.lead) == (True, None)
    assert "withheld" in fastest(results, run.plan).headline
    wanted = project.wanted(backends="eager,inductor")
    assert [cell.backend for cell in wanted.timed_again] == ["inductor"]
    assert "measure_cell" not in [job.rule for job in wanted.to_run]


def verdicts(project, stored, now):
    runs = [
        project.made_up_run(outcome, run=name, backends="eager,inductor")
        for name, outcome in (("stored", stored), ("now", now))
    ]
    diff = stages.judge_run(runs[1], Location(runs[0].root))
    return {each.metric: each.verdict for each in diff.cells[1].differences}, diff.fails


@pytest.mark.parametrize(("ms", "speedup", "fails"), [(20, 2, False), (8, 2 / 1.1, True)])
def test_a_stored_run_gates_on_the_ratio_whatever_the_host_did(project, ms, speedup, fails):
    found, failed = verdicts(
        project.suite("linear"),
        lambda cell: {"ms": 10, "turns": 2},
        lambda cell: {"ms": ms, "turns": speedup},
    )
    assert (found["step_ms"] == "regressed", failed) == (fails, fails)


def link_of(by_process):
    speedup = statistics.geometric_mean(by_process)
    return Link(CONTROL, Estimate(speedup, speedup / 1.05, speedup * 1.05), by_process)


@pytest.mark.parametrize(
    ("stored", "now", "verdict"),
    [
        ([1, 1], [0.92] * 2, "inconclusive"),
        ([1, 1], [0.92] * 4, "regressed"),
        ([1, 1], [0.5] * 2, "regressed"),
        ([1], [0.5] * 4, "inconclusive"),
        ([1], [2] * 2, "inconclusive"),
        ([1.3, 0.9], [0.92] * 4, "inconclusive"),
        ([1, 1], [0.7, 1, 0.7, 1], "inconclusive"),
    ],
)
def test_a_verdict_against_a_stored_run_needs_several_processes_that_agree(stored, now, verdict):
    assert judge_ratio(link_of(stored), link_of(now), len(now) > 2, 0.02, 1)[0] == verdict


@pytest.mark.parametrize(("speedup", "again"), [(0.93, True), (1, False), (1.07, False), (1.3, True)])
def test_a_possible_slowdown_and_a_claimed_gain_are_timed_again(speedup, again):
    assert looks_changed(link_of([1, 1]), link_of([speedup] * 2), 0.02, 1) == again


def test_a_stored_run_gates_on_the_work_of_a_step(project):
    before = {"kernels_per_step": 40, "flops_per_step": 1000, "allocated_bytes_per_step": 64}
    now = {**before, "kernels_per_step": 44, "flops_per_step": 900}
    found, failed = verdicts(
        project.suite("linear"), lambda cell: {"metrics": before}, lambda cell: {"metrics": now}
    )
    assert ([found[name] for name in before], failed) == (["regressed", "improved", "same"], True)


def test_trends_follow_the_ratio_and_not_the_host(project):
    history = project.suite("linear").folder / "history"
    for day, (ms, speedup) in enumerate(
        [(10, 2), (10, 2), (20, 2), (20, 2), (20, 1.5), (20, 1.5), (20, 1.5)]
    ):
        fields = {"ms": ms, "turns": speedup, "ended": f"2030-01-0{day + 1}T00:00:00+00:00"}
        run = project.made_up_run(lambda cell, fields=fields: fields, backends="inductor", run=f"day{day}")
        add_to_history(run, collect(run), history)
    rows = find_trends(read_points(history), False, 0.02).rows
    assert [row.get("step_change") for row in rows] == [*[None] * 4, pytest.approx(0.75), None, None]
    assert {row["reference"] for row in rows} == {"eager in turns"}


def trend_of(project, outcomes, overs=None):
    history = project.folder / "history"
    for day, outcome in enumerate(outcomes):
        ended = {"ended": f"2030-01-0{day + 1}T00:00:00+00:00"}
        config = {"backends": "inductor", "run": f"day{day}", "speedup_over": overs and overs[day]}
        run = project.made_up_run(lambda cell, o=outcome, e=ended: {**o(cell), **e}, **config)
        add_to_history(run, collect(run), history)
    return [row.get("geomean") for row in find_trends(read_points(history), False, 0.02).rows]


def test_a_withheld_speedup_leaves_the_other_points_of_a_trend_whole(project):
    def withholding(model):
        return lambda cell: {"turns": "busy" if cell.model == model else 2}

    outcomes = list(map(withholding, [None, "linear", "varied", None]))
    assert trend_of(project.suite("linear", "varied"), outcomes) == pytest.approx([2, None, None, 2])


def test_a_trend_holds_no_speedups_over_another_control(project):
    outcomes = [lambda cell: {"turns": 5}, lambda cell: {"turns": 3}]
    assert trend_of(project.suite("linear"), outcomes, ["aot_eager", "eager"]) == pytest.approx([1, 3])


def test_variants_are_ranked_over_one_base(project):
    turns = {("eager", "channels_last"): 2, ("inductor", "base"): 1.5, ("inductor", "channels_last"): 1.2}
    run = project.suite("linear").made_up_run(
        lambda cell: {"turns": turns.get((cell.backend, cell.variant))},
        backends="eager,inductor",
        variants="base,channels_last",
    )
    assert fastest(collect(run), run.plan).headline == "inductor channels_last"


@pytest.mark.parametrize(("speedup", "headline"), [(0.8, "eager"), (1.01, "A tie: eager, inductor")])
def test_a_control_outside_the_grid_can_be_the_fastest(project, speedup, headline):
    run = project.suite("linear").made_up_run(lambda cell: {"turns": speedup}, backends="inductor")
    assert fastest(collect(run), run.plan).headline == headline


def test_what_compare_measured_decides_the_advice(project):
    turns = {"inductor": 1.5, "aot_eager": 1.48}
    run = project.suite("linear").made_up_run(
        lambda cell: {"turns": turns[cell.backend]}, backends="inductor,aot_eager"
    )
    a, b = results = collect(run)
    step = Reading("step_ms", 10, 9, "improved", "", 0.9, 0.88, 0.92)
    (advice,) = advise(results, [SimpleNamespace(a=a, b=b, readings={"step_ms": step})], DeployLimits())
    assert (advice.best, advice.within_noise, advice.lead_low) == (b, False, pytest.approx(1 / 0.92))


def test_timing_waits_for_every_cell_and_reference_of_its_model(project):
    *_, job = (
        project.suite("linear").wanted(backends="inductor", speedup_over="aot_eager", batch_sizes="1,8").jobs
    )
    assert sorted(each.rule for each in job.after) == ["compute_reference"] * 2 + ["measure_cell"] * 2
