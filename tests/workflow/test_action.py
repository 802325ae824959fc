"""The composite action, and the workflow that the docs give for it."""

import re
import shutil
import subprocess

import pytest
import yaml

from projects import ROOT
from repositories import LAYERS, Repository

ACTIONLINT = shutil.which("actionlint") or shutil.which(ROOT / ".tools/actionlint/bin/actionlint")


@pytest.mark.skipif(not ACTIONLINT, reason="actionlint is not installed")
def test_the_documented_workflow_and_its_action_pass_actionlint(tmp_path):
    (workflow,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/pull-requests.md").read_text(), re.DOTALL)
    shutil.copy(ROOT / "action.yml", tmp_path)
    local = workflow.replace("OWNER/benchgrid@main", "./")
    Repository(tmp_path).write({".github/workflows/check.yml": local})
    assert subprocess.run([ACTIONLINT], cwd=tmp_path).returncode == 0
    (tmp_path / ".github/workflows/check.yml").write_text(local.replace("config:", "configs:"))
    assert subprocess.run([ACTIONLINT], cwd=tmp_path).returncode == 1


@pytest.mark.long
def test_its_script_compares_a_shallow_merge_with_its_target(project, tmp_path_factory):
    origin, temporary = Repository(tmp_path_factory.mktemp("origin")), tmp_path_factory.mktemp("runner")
    origin.git("switch", "--create", "change")
    origin.commit({"src/ours/layers.py": LAYERS.replace("gelu", "silu")})
    origin.git("switch", "--create", "merge", "main")
    origin.git("merge", "--no-ff", "change")
    origin.git("clone", "--depth=1", origin.folder.as_uri(), str(clone := project.folder / "clone"))
    shutil.copytree(origin.folder / "data", clone / "data")
    script = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"][1]["run"]
    variables = {
        "CONFIG": "suite=suite.yaml backends=eager\nprecisions=fp32 measure=accuracy models=*",
        **{
            "GITHUB_EVENT_NAME": "pull_request",
            "BASE": "",
            "TARGET": "0" * 40,
            "ARTIFACT": "benchgrid",
            "GITHUB_SHA": origin.git("rev-parse", "HEAD"),
        },
        **{
            "RUNNER_TEMP": temporary,
            "GITHUB_STEP_SUMMARY": temporary / "summary",
            "XDG_CACHE_HOME": temporary,
        },
    }
    project.folder = clone
    assert (
        project.call(["bash", "-eo", "pipefail", "-c", script], PYTHONPATH="src", **variables).returncode == 1
    )
    summary = (temporary / "summary").read_text()
    assert f"current against git:{origin.git('rev-parse', '--short', 'main')}: 1 regressed" in summary
    assert "benchgrid accept artifacts" in summary
