"""No byte that a command writes holds a secret, whichever way it was given."""

import hashlib
import json
import random
import re
import shutil
import string
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from benchgrid.analysis.results import collect
from benchgrid.baselines import locate
from benchgrid.core import redaction, secrets
from benchgrid.core.checksums import rewriting
from benchgrid.core.errors import UsageError
from benchgrid.formats.exporting import export
from benchgrid.launch.log import Log
from benchgrid.launch.repro import repro_script
from benchgrid.pipeline import stages
from benchgrid.report import trend_files
from leaks import leaks
from projects import ROOT, Project

pytestmark = pytest.mark.xdist_group("secrets")
MODELS = """
import hashlib, os, urllib.parse, torch

def echoes(batch_size, api_key=""):
    given = {**os.environ, "api_key": api_key}
    print(given)
    print("password", urllib.parse.urlsplit(given.get("DATABASE", "")).password)
    for name, value in given.items():
        print("GOT", name, hashlib.md5(value.encode()).hexdigest())
    os.path.exists(given.get("DATABASE", ""))
    return torch.nn.Linear(4, 4), torch.ones(batch_size, 4)

def raises(batch_size):
    raise PermissionError("x" * 270 + " " + os.environ["HF_TOKEN"])
"""
WAYS = ["HF_TOKEN", "DATABASE", "AWS_SECRET_ACCESS_KEY", "OF_DEFAULTS", "OF_A_VARIANT", "PASSED", "GH_TOKEN"]
DRAW = random.Random(29)
MARKS = {name: "m7" + "".join(DRAW.choices(string.ascii_letters, k=18)) for name in (*WAYS, "api_key")}
VALUES = {**MARKS, "DATABASE": f"postgres://app:{MARKS['DATABASE']}@db.example/data"}
CONFIG = {
    "variants": "mine",
    "define": {"variants": {"mine": {"env": {"OF_A_VARIANT": VALUES["OF_A_VARIANT"], "EXTRA_LAYERS": 5}}}},
    "pass_env": "PASSED",
    "measure": "accuracy",
    "history": "history",
    "artifact": "a",
    "fetch_command": "GH_TOKEN=$GH_TOKEN gh run download",
}
RULES = [
    {"env": {"HF_TOKEN": VALUES["HF_TOKEN"], "XLA_FLAGS": "--xla_cpu_enable_fast_math=true"}},
    {"when": {"backend": "eager"}, "env": {"DATABASE": VALUES["DATABASE"]}},
]


@pytest.fixture(autouse=True)
def forgetting():
    with mock.patch.dict(secrets.KNOWN, clear=True):
        redaction.inherited_credentials.cache_clear()
        yield
    redaction.inherited_credentials.cache_clear()


def project_with_secrets(project):
    (project.folder / "models.py").write_text(MODELS)
    echoes = {
        "factory": "models.py:echoes",
        "env": {"AWS_SECRET_ACCESS_KEY": VALUES["AWS_SECRET_ACCESS_KEY"]},
        "args": {"api_key": VALUES["api_key"]},
    }
    defaults = {"env": {"OF_DEFAULTS": VALUES["OF_DEFAULTS"]}}
    project.env |= {name: VALUES[name] for name in ("PASSED", "GH_TOKEN")}
    return project.suite("raises", entries={"echoes": echoes}, defaults=defaults)


def got(text):
    printed = dict(re.findall(r"^GOT (\w+) (\w+)$", text, re.MULTILINE))
    return {
        name for name, value in VALUES.items() if printed.get(name) == hashlib.md5(value.encode()).hexdigest()
    }


@pytest.fixture(scope="module")
def swept(shared_project):
    project = project_with_secrets(shared_project)
    project.said = project.snakemake(
        "--config", f"variables={json.dumps(RULES[:1])}", "--dry-run", **CONFIG
    ).stdout
    project.said += project.snakemake(variables=RULES, **CONFIG).stdout
    return project


def test_a_cell_gets_every_value_and_settings_stay_readable(swept):
    row = swept.results()["echoes"]
    assert got((swept.run / row["log"]).read_text()) >= set(VALUES) - {"OF_DEFAULTS"}
    variables = swept.record(row)["variables"]
    assert (variables["EXTRA_LAYERS"], variables["XLA_FLAGS"]) == ("5", RULES[0]["env"]["XLA_FLAGS"])
    assert swept.results()["raises"]["reason"].endswith("$HF_TOKEN")


def test_no_command_writes_or_prints_one(swept):
    said = swept.said + swept.snakemake("--report", "theirs.html", variables=RULES, **CONFIG).stdout
    for words in (
        "accept results/mine --baseline expected.csv",
        "diff expected.csv results/mine",
        "merge results/mine --to merged",
        "export results/mine --to exported",
        "explain results/mine raises",
    ):
        done = swept.benchgrid(*words.split())
        assert done.returncode == ("merge" in words), words
        said += done.stdout
    (swept.folder / "said.txt").write_text(said)
    assert leaks(swept.folder, MARKS.values()) == []


def test_the_command_of_repro_holds_none_and_finds_them_all(swept):
    script = swept.benchgrid("repro", swept.run, "echoes").stdout
    assert [mark for mark in MARKS.values() if mark in script] == []
    assert got(swept.call(script).stdout) >= set(VALUES) - {"OF_DEFAULTS"}


def test_one_that_is_typed_is_in_no_file_and_the_command_that_goes_on_asks_for_it(project):
    typed = f"variables=[{{env: {{HF_TOKEN: {VALUES['HF_TOKEN']}}}}}]"
    (project.folder / "models.py").write_text(MODELS)
    said = project.suite("raises").snakemake("--config", typed, measure="counts").stdout
    (project.folder / "said.txt").write_text(said)
    assert leaks(project.folder, MARKS.values()) == []
    again = said.partition("To run only what failed or is missing:")[2].strip().splitlines()[0]
    assert "HF_TOKEN: is a secret" in project.call(again).stdout
    assert typed in project.call(f"printf '%s\\n' {again}", HF_TOKEN=VALUES["HF_TOKEN"]).stdout


@pytest.mark.slow
@pytest.mark.long
def test_what_is_made_from_a_run_of_the_released_commit_shows_none(project, tmp_path_factory):
    released, made = tmp_path_factory.mktemp("released"), tmp_path_factory.mktemp("made")
    archive = subprocess.run(["git", "-C", ROOT, "archive", "5b1c3a8"], capture_output=True)
    if archive.returncode:
        pytest.skip("this copy lacks the commit 5b1c3a8")
    subprocess.run(["tar", "-x", "-C", released], input=archive.stdout, check=True)
    (project.folder / "models.py").write_text(MODELS.replace('"x" * 270 + " " + ', ""))
    command = project.suite("raises", "echoes").command(variables=RULES, measure="counts", plots=True)
    project.call([word.replace(str(ROOT), str(released)) for word in command])
    marks = [MARKS["HF_TOKEN"], MARKS["DATABASE"]]
    assert leaks(project.run, marks)
    said = project.benchgrid("report", project.run, "--history", made / "history").stdout
    assert "Failed: 1 error, 1 ok" in said
    said += project.benchgrid("merge", project.run, "--to", made / "merged").stdout
    said += project.benchgrid("repro", project.run, "echoes").stdout
    (made / "said.txt").write_text(said)
    for name in ("report.html", "results.csv", "diff.md", "junit.xml"):
        shutil.copy(project.run / name, made)
    assert leaks(made, marks) == []


marks = st.text(string.ascii_letters + string.digits, min_size=10, max_size=30).map(lambda text: f"q7{text}")
shapes = st.sampled_from(
    ["{}", "https://me:{}@host/simple", "https://host/?token={}&a=1", "Bearer {}", "a'\"\\ {}\nb"]
)
names = st.sampled_from(["HF_TOKEN", "PGPASSWORD", "INDEX", "my_value", "TORCH_HUB_TOKEN"])


@settings(max_examples=25)
@given(marks, shapes, names, st.sampled_from(["variables", "entry", "defaults", "variant", "pass_env"]))
def test_any_marked_value_is_in_no_file_of_any_stage(mark, shape, name, way):
    env = {name: shape.format(mark)}
    config = {
        "variables": {"variables": [{"env": env}]},
        "variant": {"variants": "mine", "define": {"variants": {"mine": {"env": env}}}},
        "pass_env": {"pass_env": name},
    }.get(way, {})
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict("os.environ", env if way == "pass_env" else {}),
    ):
        project = Project(Path(folder))
        entry = {"factory": "models.py:linear", **({"env": env} if way == "entry" else {})}
        project.suite(entries={"linear": entry}, defaults={"env": env} if way == "defaults" else {})
        run = project.made_up_run(
            plots=False, history=f"{folder}/history", baseline=f"{folder}/b.csv", **config
        )
        (stored,) = (planned.spec.variables[name] for planned in run.plan.cells)
        assert secrets.real_value(name, stored) == env[name]
        log = Log(run.slots(run.plan.cells[0].spec)[0].log)
        for character in f"{env} {json.dumps(env)} {env[name]}\n":
            log.write(character.encode())
        log.close()
        stages.accept_run(run, collect(run), False, "")
        with mock.patch.object(trend_files, "write_trends", return_value=[]):
            stages.report(run, locate.to_read(run.plan.settings))
        export(collect(run), ["xla", "pytorch", "database"], project.folder / "exported", None)
        (project.folder / "repro.sh").write_text(repro_script(run, "linear"))
        assert leaks(project.folder, [mark]) == []


@pytest.mark.parametrize(
    "setting",
    [
        "EXTRA_LAYERS=5",
        "MAX_TOKENS=4096",
        "PIN_MEMORY=1",
        "LAYOUT=channels_last",
        "LOG_LEVEL=WARNING",
        "KV_DTYPE=float32",
        "ATTENTION=flash_attention_2",
        "WEIGHTS=data/large_v1.safetensors",
        "TOKENIZERS_PARALLELISM=false",
        "TOKEN_FILE=/etc/token",
        "SIZES=224,224",
        "RATE=1e-3",
        "HF_ENDPOINT=https://mirror.example",
        "TORCH_LOGS=+dynamo,graph_breaks",
        "XLA_FLAGS=--xla_cpu_use_thunk_runtime=false --xla_backend_optimization_level=3",
    ],
)
def test_a_setting_stays_readable(setting):
    variables = dict([setting.split("=", 1)])
    assert secrets.as_stored(variables) == variables


@pytest.mark.parametrize(
    "setting",
    [
        "DB_PASSWORD=swordfish",
        "PIN=4711",
        "MINE=Tr0ub4dor",
        "OPENAI_APIKEYS=/abc",
        "XLA_FLAGS=--store=s3://me:abcdef@bucket",
    ],
)
def test_a_credential_is_hidden_however_plain_it_looks(setting):
    name, value = setting.split("=", 1)
    assert secrets.is_digest(secrets.as_stored({name: value})[name])


@pytest.mark.parametrize("rules", ["HF_TOKEN={}", "[{{env: HF_TOKEN={}}}]", "[{{env: {{HF_TOKEN={}}}}}]"])
def test_a_refusal_does_not_repeat_a_value(project, rules):
    with pytest.raises(UsageError, match="variables") as refusal:
        project.suite("linear").plan(variables=yaml.safe_load(rules.format(MARKS["HF_TOKEN"])))
    assert MARKS["HF_TOKEN"] not in str(refusal.value)


@pytest.mark.parametrize(
    "arguments",
    [
        {"password": 987654321777},
        {"auth": {"value": MARKS["api_key"]}},
        {"run": f"get --token {MARKS['api_key']}"},
    ],
)
def test_a_credential_among_arguments_and_options_is_stored_as_a_digest(project, arguments):
    project.suite(entries={"linear": {"factory": "models.py:linear", "args": arguments}})
    own = {"backends": {"own": {"compiler": "eager", "options": arguments}}}
    fetch = f"curl -H 'PRIVATE-TOKEN: {MARKS['GH_TOKEN']}'"
    (planned,) = project.made_up_run(backends="own", define=own, fetch_command=fetch).plan.cells
    assert leaks(project.run, [*MARKS.values(), "987654321777"]) == []
    for stored in (planned.spec.model["args"], planned.spec.compile_arguments["options"]):
        assert secrets.real_arguments(stored) == arguments


def test_a_dump_loses_only_credentials(tmp_path):
    secrets.as_stored({"LAYOUT": "RowMajor16", "HF_TOKEN": MARKS["HF_TOKEN"]})
    with rewriting(tmp_path):
        (tmp_path / "load.py").write_text(f"RowMajor16 {MARKS['HF_TOKEN']}")
    assert (tmp_path / "load.py").read_text() == "RowMajor16 $HF_TOKEN"
