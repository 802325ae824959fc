import shutil

import pytest

from benchgrid.analysis.merge import gather, merge
from benchgrid.analysis.results import collect
from benchgrid.core.errors import UsageError


def merged(project, *runs):
    return {
        r.cell.model: r.row
        for r in collect(merge([(run.root.name, run) for run in runs], project.folder / "all"))
    }


@pytest.fixture
def shard(project):
    project.suite("linear", "varied")
    return lambda k, name, outcome=lambda cell: {}, **config: project.made_up_run(
        outcome, shard=f"{k}/2", run=name, **config
    )


def test_shards_made_with_other_settings_are_refused(project, shard):
    with pytest.raises(UsageError, match="one and two conflict"):
        merged(project, shard(1, "one"), shard(2, "two", seed=1))


def test_two_records_that_disagree_are_refused(project, shard):
    with pytest.raises(UsageError, match="has status error in one and ok in the other"):
        merged(project, shard(1, "one", lambda cell: {"status": "error"}), shard(1, "again"))


def test_a_retried_shard_fills_what_the_first_lost(project, shard):
    rows = merged(project, shard(1, "lost", lambda cell: None), shard(1, "again"), shard(2, "two"))
    assert [row["status"] for row in rows.values()] == ["ok", "ok"]


def test_an_earlier_merge_does_not_answer_for_an_absent_shard(project, shard):
    merged(project, shard(1, "one"), shard(2, "two"))
    row = merged(project, shard(1, "one"))["varied"]
    assert (row["status"], row["reason"]) == ("missing", "shard 2 is absent")


@pytest.mark.parametrize(
    ("name", "message"), [("cut.zip", "is not a zip file"), ("absent", "does not exist")]
)
def test_what_is_no_run_is_refused(tmp_path, name, message):
    (tmp_path / "cut.zip").write_bytes(b"PK\x03\x04")
    with pytest.raises(UsageError, match=message):
        gather([tmp_path / name], tmp_path)


def test_a_merge_never_passes_for_want_of_its_baseline_or_by_reading_itself(project, shard):
    shards = [shard(k, f"s{k}", baseline="b.csv").root for k in (1, 2)]
    assert project.benchgrid("merge", "results", "--to", "results/all").returncode == 2
    assert project.benchgrid("merge", "results", "--to", "results/all", "--baseline", "none").returncode == 0
    shutil.rmtree(shards[1])
    assert project.benchgrid("merge", "results", "--to", "results/all", "--baseline", "none").returncode == 1
    assert project.benchgrid("report", "results/all").returncode == 1
