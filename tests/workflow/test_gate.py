"""The gate as a team uses it."""

import shutil
from xml.etree import ElementTree

import pytest

from projects import read_csv

GATE = {"backends": "aot_eager", "measure": "counts", "baseline": "expected.csv"}
MODEL = """
import torch

class Net(torch.nn.Linear):
    def forward(self, x):
        x = super().forward(x).sin()
        {line}
        return x.cos()

def net(batch_size):
    return Net(8, 8), torch.randn(batch_size, 8)
"""


def verdicts(run):
    return {(row["model"], row["metric"]): row for row in read_csv(run / "diff.csv")}


@pytest.mark.slow
def test_an_added_and_a_removed_graph_break_each_fail_until_accepted(project):
    net = project.folder / "net.py"
    net.write_text(MODEL.format(line="pass"))
    project.suite(entries={"net": {"factory": "net.py:net"}})
    assert project.snakemake("update_baseline", **GATE).returncode == 0
    clean = (project.folder / "expected.csv").read_text()
    assert clean.splitlines()[1] == "mine,net,eval,cpu,aot_eager,fp32,base,,,ok,,0"

    net.write_text(MODEL.format(line="print(end='')"))
    for _ in range(2):
        done = project.snakemake(**GATE)
        assert done.returncode == 1
    row = verdicts(project.run)["net", "graph_breaks"]
    assert (row["baseline"], row["current"], row["verdict"]) == ("0", "1", "regressed")
    assert "new graph break at net.py:7" in row["why"]
    assert ElementTree.parse(project.run / "junit.xml").find("testsuite").get("failures") == "1"
    accepted = project.call(done.stdout.splitlines()[-1])
    assert accepted.returncode == 0
    assert "graph_breaks 0 -> 1" in accepted.stdout

    net.write_text(MODEL.format(line="pass"))
    done = project.snakemake(**GATE)
    assert done.returncode == 1
    assert "1 already measured" in done.stdout
    assert "IMPROVED" in done.stdout
    assert "no more graph break at net.py:7" in done.stdout
    project.call(done.stdout.splitlines()[-1])
    assert (project.folder / "expected.csv").read_text() == clean


@pytest.mark.slow
def test_an_expected_failure_passes_and_is_not_run_again_until_asked(project):
    config = {**GATE, "backends": "eager"}
    assert project.suite("raises").snakemake("update_baseline", **config).returncode == 0
    assert read_csv(project.folder / "expected.csv")[0]["status"] == "error"
    before = project.launches()
    assert project.snakemake(**config).returncode == 0
    assert project.models_launched_since(before) == []
    assert "1 to measure" in project.snakemake("--dry-run", retry="failed", **config).stdout
    (project.folder / "mended").touch()  # which the model looked for
    assert project.snakemake(**config).returncode == 1
    assert verdicts(project.run)["raises", "status"]["verdict"] == "improved"


def test_a_lost_shard_is_named_and_zipped_shards_are_accepted_without_torch(project):
    project.suite("linear", "other_linear", "branches")
    baseline = project.folder / "expected.csv"
    assert project.benchgrid("accept", project.made_up_run(run="old", **GATE).root).returncode == 0
    zips = []
    for shard in (1, 2, 3):
        run = project.made_up_run(
            lambda cell: {"breaks": [7] if cell.model == "linear" else []},
            shard=f"{shard}/3",
            run=f"shard{shard}",
            artifact="sweep",
            fetch_command="fetch {artifact} {folder}",
            **GATE,
        )
        zips.append(shutil.make_archive(project.folder / f"sweep-{shard}", "zip", run.root))

    partial = project.benchgrid("merge", zips[0], zips[2], "--to", "merged")
    assert partial.returncode == 1
    assert "Shard 2 is absent" in partial.stdout
    assert partial.stdout.splitlines()[-2:] == [
        "  fetch sweep artifacts",
        "  benchgrid accept artifacts --baseline expected.csv",
    ]
    assert verdicts(project.folder / "merged")["other_linear", "status"]["verdict"] == "missing"

    (project.folder / "blocked" / "torch").mkdir(parents=True)
    (project.folder / "blocked" / "torch" / "__init__.py").write_text("raise SystemExit('no torch here')")
    accept = ["benchgrid", "accept", zips[0], zips[2], "--baseline", "expected.csv"]
    assert project.call(accept, PYTHONPATH=str(project.folder / "blocked")).returncode == 0
    breaks = {row["model"]: (row["status"], row["graph_breaks"]) for row in read_csv(baseline)}
    assert breaks == {"branches": ("ok", "0"), "linear": ("ok", "1"), "other_linear": ("ok", "0")}
    assert project.benchgrid("merge", *zips, "--to", "merged").returncode == 0
    assert project.benchgrid("diff", "results/old", "merged").returncode == 1
    assert (
        "new graph break at net.py:7" in verdicts(project.folder / "merged")["linear", "graph_breaks"]["why"]
    )
