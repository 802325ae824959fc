import json
from pathlib import Path

import pytest

from benchgrid.core.errors import UsageError
from benchgrid.grid.revisions import commits_between, installed_copies, open_revision
from repositories import LAYERS, MODELS, Repository

COMPARE = "git:main,current"


@pytest.fixture
def repository(project, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    return Repository(project.folder)


def sides(project, **config):
    return project.plan(compare=COMPARE, **config).pairs


def test_side_a_has_the_revisions_files_and_the_repository_is_only_read(project, repository):
    repository.commit({".gitattributes": "scale.txt export-ignore"})
    repository.write({"scale.txt": "3", "models.py": MODELS + "# edited", "new.py": "", "data/more": ""})
    repository.git("add", "scale.txt")
    before = repository.state()
    ((a, b),) = sides(project)
    folder = Path(a.spec.directory)
    assert (a.cell.env, b.cell.env, b.spec.revision) == ("git:main", "current", None)
    assert a.spec.model["factory"] == f"{folder}/models.py:net"
    assert [(folder / name).read_text() for name in ("scale.txt", "models.py", "data/gain")] == [
        "2",
        MODELS,
        "1",
    ]
    assert not (folder / "new.py").exists()
    assert a.spec.reference != b.spec.reference
    assert repository.state() == before


def test_side_a_has_the_revisions_entry_and_a_new_model_is_skipped_there(project, repository):
    entries = "net: {factory: 'models.py:net', batch_size: 4, args: {width: 2}}, other: 'models.py:net'"
    repository.write({"suite.yaml": f"{{name: mine, models: {{{entries}}}}}"})
    (a, b), (absent, new) = sides(project)
    assert (a.spec.model["args"], b.spec.model["args"]) == ({}, {"width": 2})
    assert (absent.reason, bool(new.spec)) == ("the suite had no such model at git:main", True)


def test_a_suite_that_is_not_committed_runs_on_the_revisions_code(project, repository):
    repository.write({"bench/suite.yaml": "models: {net: 'new.py:net'}", "bench/helper.py": ""})
    repository.write({"bench/new.py": "import helper\nfrom models import net"})
    planning = project.planning(compare=COMPARE, suite="bench/suite.yaml")
    folder = Path(planning.run.plan.cells[0].spec.model["folder"])
    assert [path.is_symlink() for path in sorted(folder.glob("*.py"))] == [False, False]
    assert "git:main lacks bench/new.py, bench/helper.py" in str(planning.notices)


def test_a_file_that_was_moved_is_still_the_revisions(project, repository):
    (project.folder / "bench").mkdir()
    repository.git("mv", "suite.yaml", "models.py", "bench")
    repository.write({"bench/models.py": MODELS + "# edited"})
    ((a, _),) = sides(project, suite="bench/suite.yaml")
    assert Path(a.spec.model["folder"], "models.py").read_text() == MODELS
    assert a.spec.revision.borrowed == ()


def test_a_comparison_of_nothing_is_refused(project, repository):
    repository.write({"suite.yaml": "models: {renamed: 'models.py:net'}"})
    with pytest.raises(UsageError, match="no cell exists on both sides"):
        sides(project)


def test_an_absolute_path_into_the_repository_is_the_revisions(project, repository):
    repository.commit({"suite.yaml": f"models: {{net: '{project.folder}/models.py:net'}}"})
    ((a, _),) = sides(project)
    assert a.spec.model["factory"].startswith(a.spec.revision.folder)


def test_a_submodule_is_at_the_revisions_commit(project, repository, tmp_path_factory):
    inner = Repository(tmp_path_factory.mktemp("inner"))
    repository.git("-c", "protocol.file.allow=always", "submodule", "add", str(inner.folder), "inner")
    repository.commit()
    repository.write({"inner/src/ours/layers.py": "edited"})
    assert (
        Path(open_revision("git:main", project.folder).folder, "inner/src/ours/layers.py").read_text()
        == LAYERS
    )


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"compare": "git:mian,current"}, "has no revision 'mian'"),
        ({"compare": "git:--all,current"}, "has no revision '--all'"),
        ({"compare": "main,current"}, "For a revision, write git:main"),
        ({"compare": COMPARE, "suite": "timm"}, "your own suite's repository"),
    ],
)
def test_a_revision_that_cannot_be_had_is_refused(project, repository, config, message):
    with pytest.raises(UsageError, match=message):
        project.plan(**config)


def test_a_suite_outside_any_repository_is_refused(project):
    with pytest.raises(UsageError, match="needs the suite to be in a git repository"):
        project.suite("healthy").plan(compare=COMPARE)


def test_a_copy_of_the_repository_in_the_env_is_found(project, repository, tmp_path_factory):
    packages = tmp_path_factory.mktemp("packages")
    for name, folder, info in [
        ("ours", project.folder, {}),
        ("linked", project.folder, {"editable": True}),
        ("far", packages, {}),
    ]:
        (packages / f"{name}-1.dist-info").mkdir()
        source = {"url": folder.as_uri(), "dir_info": info}
        (packages / f"{name}-1.dist-info/direct_url.json").write_text(json.dumps(source))
    assert list(installed_copies(open_revision("git:main", project.folder), [packages])) == ["ours"]


def test_two_revisions_stand_for_the_commits_between_them(project, repository):
    commits = [repository.commit() for _ in range(4)]
    assert commits_between(project.folder, f"git:{commits[0]}", "git:HEAD") == commits[1:3]
