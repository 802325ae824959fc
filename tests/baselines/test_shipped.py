"""The baselines that ship."""

import csv

import pytest

from benchgrid.baselines import locate
from benchgrid.baselines.csvfile import read_baseline
from projects import ROOT


@pytest.mark.parametrize("path", sorted((ROOT / "baselines").glob("*.csv")), ids=lambda path: path.name)
def test_it_is_marked_as_ours_and_each_failure_has_its_cause(path):
    rows = list(csv.DictReader(path.read_text().splitlines()[1:]))
    assert locate.at(path).shipped
    assert len(read_baseline(path).rows) == len(rows) > 0
    unsound = [row for row in rows if (row["status"], row["accuracy"]) != ("ok", "pass")]
    assert [row["model"] for row in unsound if not row.get("cause")] == []
