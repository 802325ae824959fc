"""compare=git:main,current in a real repository."""

import pytest

from projects import read_csv
from repositories import LAYERS, MODELS, Repository

CONFIG = {"compare": "git:main,current", "measure": "accuracy"}
SILU = {"src/ours/layers.py": LAYERS.replace("gelu", "silu")}
# As setuptools makes one for an editable install.
HOOK = """import importlib.machinery, sys
class Finder:
    def find_spec(name, path=None, target=None):
        return importlib.machinery.PathFinder.find_spec(name, [{!r}]) if name == "ours" else None
sys.meta_path.append(Finder)
"""


@pytest.fixture
def repository(project, tmp_path_factory):
    project.env |= {
        "PYTHONPATH": str(project.folder / "src"),
        "XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache")),
    }
    return Repository(project.folder)


def answers(project):
    return next(row for row in read_csv(project.run / "compare.csv") if row["metric"] == "answers")


@pytest.mark.slow
def test_changed_answers_fail_until_they_are_accepted(project, repository, tmp_path_factory):
    hooks = tmp_path_factory.mktemp("hooks")
    (hooks / "sitecustomize.py").write_text(HOOK.format(str(project.folder / "src")))
    project.env["PYTHONPATH"] = str(hooks)
    repository.write(SILU)
    before = repository.state()
    done = project.snakemake(**CONFIG)
    assert (done.returncode, answers(project)["verdict"]) == (1, "regressed")
    assert {row["status"] for row in project.results("env").values()} == {"ok"}
    assert "benchgrid accept results/mine" in (project.run / "diff.md").read_text()
    assert repository.state() == before

    assert project.benchgrid("accept", "results/mine").returncode == 0
    assert [path.name for path in (project.folder / "baselines").iterdir()] == ["mine.answers.json"]
    assert (project.snakemake(**CONFIG).returncode, answers(project)["verdict"]) == (0, "accepted")


@pytest.mark.long
def test_each_side_reads_its_own_files_and_shares_those_that_git_lacks(project, repository):
    repository.write({"models.py": f"# A comment.\n{MODELS}"})
    assert (project.snakemake(**CONFIG).returncode, answers(project)["verdict"]) == (0, "same")
    repository.write({"data/gain": "5"})
    assert (project.snakemake(**CONFIG).returncode, answers(project)["verdict"]) == (0, "same")
    repository.write({"scale.txt": "3"})
    assert (project.snakemake(**CONFIG).returncode, answers(project)["b"]) == (1, "0.5")


@pytest.mark.long
def test_a_revision_that_reaches_into_the_working_tree_is_invalid(project, repository):
    path = project.folder / "src/ours/layers.py"
    spec = f"u.spec_from_file_location('x', '{path}')"
    loads = f"import importlib.util as u, sys\nsys.modules['x'] = u.module_from_spec({spec})\n"
    repository.commit({"models.py": loads + MODELS})
    assert project.snakemake(**CONFIG).returncode == 1
    assert project.results("env")["git:main"]["reason"] == "it ran the working tree's src/ours/layers.py"


@pytest.mark.long
def test_bisect_finds_the_commit_that_changed_the_answers(project, repository):
    good, _, bad, _ = (repository.commit(files) for files in ({}, {"README": ""}, SILU, {"README": "more"}))
    config = ["suite=suite.yaml", "measure=accuracy", "backends=eager", "precisions=fp32"]
    done = project.benchgrid("bisect", f"git:{good}..main", "--config", *config)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, f"The first bad env is git:{bad}")


@pytest.mark.long
def test_a_rerun_after_an_edit_says_what_it_was_before(project, repository):
    assert project.snakemake().returncode == 0
    step_ms = float(project.results()["net"]["step_ms"])
    repository.write(SILU)
    printed = project.snakemake(seed=0, steps=6).stdout
    assert "steps went from 5 to 6" in printed
    assert f"net eval eager fp32 b4: step {step_ms:#.3g} -> " in printed
    assert "eager's output has moved by" in printed
