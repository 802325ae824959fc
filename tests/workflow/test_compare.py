"""compare, stored runs and the search for a commit, on real processes."""

import shutil
import subprocess
import sys
import sysconfig
import zipfile

import pytest

from projects import needs_xla, read_csv

# A step that sleeps is as long on a busy machine as on an idle one, so no verdict here depends on speed.
SLOWER = {"variants": {"slower": {"env": {"SLEEP_MS": 30}}, "twin": {}}}
PACED = {"compare_budget": 15, "threshold": 10, "threads": 1}


def readings(project):
    return {(row["model"], row["metric"]): row for row in read_csv(project.run / "compare.csv")}


@pytest.mark.slow
def test_a_slower_or_broken_b_regresses_and_fails_the_run_again_when_rerun(project):
    define = {"variants": {"slower": {"env": {"SLEEP_MS": 30, "FAULT": 1}}}}
    project.suite("sleeps", "raises_when_faulty")
    done = project.snakemake(compare="base,slower", define=define, **PACED)
    rows = readings(project)
    step = rows["sleeps", "step_ms"]
    assert done.returncode == 1
    assert "variant" not in step
    assert step["verdict"] == "regressed"
    assert 1.1 < float(step["ratio_low"]) < float(step["ratio_high"])
    assert float(step["b"]) / float(step["a"]) == pytest.approx(float(step["ratio"]), rel=0.02)
    assert "SLEEP_MS unset -> 30" in step["why"]
    assert rows["sleeps", "accuracy"]["verdict"] == "same"
    assert rows["raises_when_faulty", "status"]["verdict"] == "regressed"
    assert rows["raises_when_faulty", "step_ms"]["verdict"] == "incomparable"
    cells = project.results("model", "variant")
    assert float(cells["raises_when_faulty", "base"]["step_ms"]) > 0
    sides = [project.record(cells["sleeps", variant]) for variant in ("base", "slower")]
    assert sides[0]["cores"] == sides[1]["cores"]
    assert all(proof["holds"] for side in sides for proof in side["proofs"].values())

    before = project.launches()
    assert project.snakemake(compare="base,slower", define=define, models="sleeps", **PACED).returncode == 1
    assert project.models_launched_since(before) == []


@pytest.mark.slow
def test_one_unlucky_process_gives_no_verdict_and_fresh_ones_outvote_it(project):
    define = {"variants": {"twin": {"env": {"SLOW_IN_PROCESS": 2}}}}
    assert project.suite("sleeps").snakemake(compare="base,twin", define=define, **PACED).returncode == 0
    assert readings(project)["sleeps", "step_ms"]["verdict"] == "same"
    sets = sorted(project.sets(), key=lambda each: each["number"])
    ratios = [b["usual_ms"] / a["usual_ms"] for a, b in (each["processes"] for each in sets)]
    assert ratios[0] > 1.3 and len(ratios) > 4


@needs_xla
@pytest.mark.long
def test_why_names_a_scalar_transfer_for_each_parameter(project):
    entry = {"factory": "models.py:many_parameters", "optimizer": {"name": "models.py:ScalarPerParameter"}}
    done = project.suite(entries={"net": entry}).snakemake(
        compare="base,patched",
        define={"variants": {"patched": {"env": {"FAULT": 1}}}},
        backends="lazy",
        modes="train",
        compare_budget=1,
    )
    rows = readings(project)
    transfers = rows["net", "transfers_per_step"]
    assert done.returncode == 1
    assert transfers["verdict"] == "regressed"
    assert float(transfers["b"]) - float(transfers["a"]) == 12
    assert f"host transfers per step {transfers['a']} -> {transfers['b']}" in rows["net", "step_ms"]["why"]


@pytest.mark.slow
def test_a_suspect_cell_is_timed_again_before_it_is_called_regressed(project):
    config = {"variants": "base,slower", "define": SLOWER, "steps": 16}
    assert project.suite("sleeps").snakemake(baseline="none", **config).returncode == 0
    real = project.record(project.results()["sleeps"])
    terms = {name: real[name] for name in ("hardware", "threads")}
    project.made_up_run(lambda cell: {"turns": 1, **terms}, run="stored", **config)
    before = project.launches()
    done = project.snakemake(baseline="results/stored", gate="step_ms", **config)
    _, step = (row for row in read_csv(project.run / "diff.csv") if row["metric"] == "step_ms")
    assert (done.returncode, step["verdict"]) == (1, "regressed")
    assert (len(project.sets()), project.models_launched_since(before)) == (4, [])
    assert "and again when measured anew" in step["why"]
    assert "benchgrid check --directory" in done.stdout


def env_with(folder, library):
    """A Python with our torch, and a library of the user's on its path."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "user.pth").write_text(f"{library}\n{sysconfig.get_path('purelib')}\n")
    return folder / "bin" / "python"


@pytest.mark.slow
@pytest.mark.long
def test_git_bisect_run_finds_a_commit_that_is_25_percent_slower(project):
    repository = project.folder / "kernels"
    repository.mkdir()

    def git(*words):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        return project.call(["git", "-C", str(repository), *identity, *words]).stdout

    git("init", "-q")
    # Bisecting meets a commit that does not import, and must step around it.
    for number, code in enumerate(["MS = 40", "MS = 40", "MS = (", "MS = 40", "MS = 50", "MS = 50"]):
        (repository / "kernels.py").write_text(f"{code}\n{'#' * number}\n")
        git("add", "kernels.py")
        git("commit", "-qm", f"commit {number}")
        if number == 0:
            shutil.copytree(repository, project.folder / "released")
    good = env_with(project.folder / "good", project.folder / "released")
    working = env_with(project.folder / "working", repository)
    project.suite("uses_kernels")
    settings = [f"suite={project.folder / 'suite.yaml'}", "device=cpu", "backends=eager", "precisions=fp32"]
    git("bisect", "start", "HEAD", "HEAD~5")
    check = [
        "benchgrid",
        "check",
        "--good",
        str(good),
        "--env",
        str(working),
        "--config",
        *settings,
        "threshold=10",
    ]
    said = git("bisect", "run", *check)
    assert "is the first bad commit" in said
    assert git("log", "-1", "--format=%s", "refs/bisect/bad").strip() == "commit 4"
    assert "undecided" in said


@pytest.mark.slow
@pytest.mark.long
def test_bisect_names_the_first_bad_env_of_a_list(project):
    envs = []
    for number, ms in enumerate([20, 20, 60]):
        (library := project.folder / f"library{number}").mkdir()
        (library / "kernels.py").write_text(f"MS = {ms}\n{'#' * number}\n")
        envs.append(env_with(project.folder / f"env{number}", library))
    settings = ["suite=suite.yaml", "device=cpu", "backends=eager", "precisions=fp32", "threshold=30"]
    done = project.suite("uses_kernels").benchgrid("bisect", *envs, "--config", *settings)
    assert done.returncode == 0
    assert "env2" in done.stdout.splitlines()[-1]


def test_check_refuses_with_the_status_that_skips(project):
    project.suite("linear", "sleeps")
    done = project.benchgrid("check", "--good", sys.executable, "--config", "suite=suite.yaml", "device=cpu")
    assert done.returncode == 125
    assert "check judges one cell" in done.stdout
    assert project.benchgrid("check", "--goood", "x").returncode == 125


def test_an_env_is_built_once_from_its_requirements(project):
    # A wheel that only points at our packages stands in for gigabytes of another torch.
    wheel = project.folder / "borrowed-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("borrowed.pth", sysconfig.get_path("purelib"))
        archive.writestr(
            "borrowed-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: borrowed\nVersion: 1\n"
        )
        archive.writestr(
            "borrowed-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        archive.writestr("borrowed-1.dist-info/RECORD", "")
    (project.folder / "pins.txt").write_text(f"{wheel.as_uri()}\n")
    config = {"envs": "mine", "define": {"envs": {"mine": {"requirements": "pins.txt"}}}, "measure": "counts"}
    project.env["XDG_CACHE_HOME"] = str(project.folder / "cache")
    first = project.suite("linear").snakemake(backends="eager,lazy", **config)
    assert first.returncode == 0
    assert "Building the env mine" in first.stdout
    rows = project.results("backend")
    assert project.record(rows["eager"])["spec"]["python"].startswith(str(project.folder / "cache"))
    assert rows["lazy"]["status"] == "skipped"
    assert "Building the env" not in project.snakemake("--dry-run", seed=1, **config).stdout
