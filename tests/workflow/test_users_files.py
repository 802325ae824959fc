"""No command removes or overwrites a file that benchgrid did not write."""

import shutil
from pathlib import Path

import pytest
from matplotlib.figure import Figure

from benchgrid.analysis.history import add_to_history, keep_earlier
from benchgrid.analysis.results import collect
from benchgrid.analysis.serving import TABLES
from benchgrid.core.checksums import rewriting
from benchgrid.core.errors import UsageError
from benchgrid.pipeline import stages
from benchgrid.pipeline.outputs import refuse_the_users_files_in_a_sweep
from benchgrid.pipeline.verdict import pass_gate
from benchgrid.report.ownership import BEGINNINGS, is_ours
from projects import ROOT

pytestmark = pytest.mark.xdist_group("users_files")
HERE = {"results": ".", "run": "."}


def write(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Figure().savefig(folder / name) if name.endswith((".png", ".svg")) else (folder / name).write_text(
            "a,b\n"
        )
    return {folder / name: (folder / name).read_bytes() for name in names}


def contents(folder):
    return {
        path: path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and ".snakemake" not in path.parts
    }


def sweep_that_writes(name):
    """Nothing is served in train, or in a compare."""
    return {"serving": {"replicas": 1}} if name in TABLES else {"modes": "train", "compare": "fp32,bf16"}


def are_intact(files):
    return all(path.read_bytes() == content for path, content in files.items())


def test_a_sweep_in_the_projects_folder_leaves_what_it_has_no_need_of(project):
    own = write(
        project.folder, "plots/figure.png", "plots/memory.svg", "losses.csv", "compare.csv", "logs/train.log"
    )
    project.suite("linear").made_up_run(results=".", run=".")
    assert project.snakemake(**HERE).returncode == 0
    assert are_intact(own)
    assert "plots/memory.svg was not written by benchgrid" in project.snakemake(plots=True, **HERE).stdout
    assert are_intact(own)


def test_the_projects_own_tables_and_pairs_go_into_no_history(project):
    own = write(project.folder, "pairs/data/train.json", "prices.csv")
    run = project.suite("linear").made_up_run(results=".", run=".")
    add_to_history(run, collect(run), Path("history"))
    keep_earlier(run)
    assert [list(project.folder.rglob(path.name)) for path in own] == [[path] for path in own]


def test_measuring_anew_keeps_every_table_of_the_earlier_run(project):
    run = project.suite("linear").made_up_run(modes="train", compare="fp32,bf16", plots=False)
    stages.report(run, None)
    tables = {path.name: path.read_bytes() for path in run.root.glob("*.csv")}
    keep_earlier(run)
    assert {"losses.csv", "compare.csv"} <= set(tables)
    assert {path.name: path.read_bytes() for path in run.root.glob("earlier/*/*.csv")} == tables


def test_a_sweep_refuses_first_and_names_the_file(project):
    write(project.suite("linear").run, "report.html")
    command = project.command()
    before, done = contents(project.folder), project.call(["benchgrid", "run", *command[3:]])
    assert (done.returncode, "Traceback" in done.stdout) == (1, False)
    assert "results/mine/report.html was not written by benchgrid" in done.stdout
    assert contents(project.folder) == before


@pytest.mark.parametrize(
    "name",
    [
        *BEGINNINGS,
        *("passed.txt", "plots", "plots/speedup.png", "plots/trends.svg"),
        *("logs/write_page.log", "envs/current.txt", ".tasks/todo"),
    ],
)
def test_every_file_that_a_sweep_writes_is_checked(project, name):
    config = {**sweep_that_writes(name), "history": str(project.run), "plots": True}
    run = project.suite("linear").planning(**config).run
    refuse_the_users_files_in_a_sweep(run)
    write(run.root, name)
    with pytest.raises(UsageError, match=f"{name.removesuffix('/todo')} was not written by benchgrid"):
        refuse_the_users_files_in_a_sweep(run)


@pytest.mark.parametrize("table", ["compare.csv", "serving.csv"])
def test_every_file_that_was_written_is_known_again_even_if_cut_short(project, table):
    config = {**sweep_that_writes(table), "history": str(project.run), "baseline": "b.csv"}
    run = project.suite("linear").made_up_run(plots=True, measure="accuracy", **config)
    stages.accept_run(run, collect(run), False, "")
    stages.verdict_of(run, stages.report(run, None)).save(run)
    assert pass_gate(run.root)
    absent = ("compare.csv", "losses.csv") if table in TABLES else TABLES
    files = [run.root / name for name in (*BEGINNINGS, "passed.txt") if name not in absent]
    for path in [*files, *run.root.glob("plots/*g")]:
        content = path.read_bytes()
        for size in (0, 30, len(content) // 2, len(content)):
            path.write_bytes(content[:size])
            assert is_ours(path), (path.name, size)


@pytest.mark.slow
def test_a_figure_that_is_saved_among_a_runs_plots_stays(project):
    project.suite("linear").made_up_run()
    assert project.snakemake(plots=True).returncode == 0
    own = write(project.run, "plots/for the talk.png")
    (project.run / "plots" / "memory.png").unlink()
    assert project.snakemake(plots=True).returncode == 0
    assert (project.run / "plots" / "memory.png").exists()
    assert project.snakemake("--delete-all-output", plots=True).returncode == 0
    assert are_intact(own)


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("merge results/mine --to site", "report.html"),
        ("merge results/mine --to site", "plots/speedup.png"),
        ("merge results/mine --to merged --history site", "trends.csv"),
        ("diff none results/mine --to site", "junit.xml"),
        ("export results/mine --to site", "benchmark_database.json"),
        (f"import {Path('exported', 'results_fp32.jsonl')} --to site", "trends.csv"),
    ],
)
def test_the_other_commands_refuse_too(project, words, name):
    project.suite("linear").made_up_run()
    if "import" in words:
        project.benchgrid("export", project.run, "--to", "exported")
    write(project.folder / "site", name)
    before, done = contents(project.folder), project.benchgrid(*words.split())
    assert (done.returncode, f"site/{name} was not written by benchgrid" in done.stdout) == (2, True)
    assert contents(project.folder) == before


def test_they_write_beside_other_files_and_over_their_own(project):
    own = write(project.folder / "site", "plots/logo.png", "losses.csv", "compare.csv", "index.html")
    for ms in (10, 20):
        project.suite("linear").made_up_run(lambda cell, ms=ms: {"ms": ms}, plots=False)
        for command in ("merge", "export"):
            assert project.benchgrid(command, project.run, "--to", "site").returncode == 0
    assert are_intact(own)


def test_a_run_of_format_1_is_known_as_ours(project):
    shutil.copytree(ROOT / "tests" / "released" / "format-1", project.folder, dirs_exist_ok=True)
    tables = [path for path in project.folder.glob("*/**/*.*") if path.name in BEGINNINGS]
    assert len(tables) > 10
    assert [path for path in tables if not is_ours(path)] == []


def test_a_folder_of_dumps_or_findings_loses_only_our_unedited_files(tmp_path):
    with rewriting(tmp_path):
        write(tmp_path, "artifact/load.py", "old.txt")
    own = write(tmp_path, "artifact/notes.txt")
    with rewriting(tmp_path):
        write(tmp_path, "artifact/load.py")
    assert are_intact(own)
    assert not (tmp_path / "old.txt").exists()
    (tmp_path / "artifact/load.py").write_text("# mine now")
    with pytest.raises(UsageError, match=r"load\.py was edited"), rewriting(tmp_path):
        pass
