import pytest

from benchgrid.analysis.results import collect
from benchgrid.analysis.summary import summarize
from benchgrid.core.errors import UsageError
from benchgrid.report.fast_p import fast_p_lines
from kernelbench_cases import PROBLEM, write_checkout


def test_a_problem_has_its_own_batch_size_unless_one_is_given(project):
    config = {**write_checkout(project.folder, "right"), "candidates": None}
    (project.folder / "checkout/KernelBench/level1/2_Norm.py").write_text(
        PROBLEM.replace("batch_size", "rows")
    )
    own, given = (project.plan(**{**config, "batch_sizes": size}).cells for size in (None, 2))
    assert [each.cell.batch_size for each in (*own, *given)] == [4096 * 4096, 1, 2, 1]


def test_by_default_the_problems_with_a_candidate_run_beside_it(project):
    cells = project.plan(**write_checkout(project.folder, "right", "is no Python")).cells
    assert [(each.cell.model, each.cell.variant, bool(each.spec)) for each in cells] == [
        (f"level1/{number}_Norm", variant, True) for number in (1, 2) for variant in ("base", "sample_0")
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kernelbench_dir": None}, "name a checkout"),
        ({"kernelbench_dir": "generated"}, "has no problem such as"),
        ({"candidates": "checkout"}, "has no file such as"),
        ({"suite": "timm"}, "Add suite=kernelbench"),
    ],
)
def test_a_wrong_folder_is_refused(project, change, message):
    with pytest.raises(UsageError, match=message):
        project.plan(**{**write_checkout(project.folder, "right"), **change})


def test_fast_p_counts_a_speed_up_only_where_its_interval_clears_p(project):
    # Each is known to within 2%. The last problem has no candidate.
    outcomes = [
        {"turns": 3},
        {"turns": 2.01},
        {"turns": 1.01},
        {"turns": 9, "accuracy": "fail"},
        {"status": "crash"},
    ]
    run = project.made_up_run(
        lambda cell: outcomes[int(cell.model[7]) - 1] if cell.variant == "sample_0" else {},
        **write_checkout(project.folder, *["right"] * 5),
        models="all",
    )
    base, sample = rows = summarize(collect(run))
    assert (base.fast_0, sample.fast_0, sample.fast_1, sample.fast_2) == (None, 3 / 6, 2 / 6, 1 / 6)
    assert fast_p_lines(rows)[1].endswith("of 6 problems: fast_0 50%, fast_1 33%, fast_2 17%")
