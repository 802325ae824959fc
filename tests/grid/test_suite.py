import pytest

from benchgrid.core.errors import UsageError
from benchgrid.grid.suite import load_suite

SUITE = """name: é
models:
  no: {factory: "models.py:linear", optimizer: {name: SGD, lr: 1e-3}}
  1.10: models.py:linear
"""


@pytest.mark.parametrize(
    "saved",
    [SUITE.encode(), SUITE.encode("utf-8-sig"), SUITE.encode("utf-16"), SUITE.replace("\n", "\r\n").encode()],
)
def test_a_suite_reads_as_it_was_meant(tmp_path, saved):
    (tmp_path / "suite.yaml").write_bytes(saved)
    suite = load_suite(tmp_path / "suite.yaml")
    assert (suite.name, list(suite.models)) == ("é", ["no", "1.10"])
    assert suite.models["no"].optimizer["lr"] == 0.001


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("models:\n\ta: b\n", "line 2"),
        ("- a\n", "expected one set of `key: value` lines"),
        ("model: {}\n", "unknown key 'model'. Did you mean 'models'?"),
        ("models: {}\n", "there are none"),
        ("models: {a: {factory: 'models.py:linear', batchsize: 2}}", "models.a: unknown key 'batchsize'"),
        ("models: {a: {batch_size: 2}}", "give exactly one of factory"),
        ("models: {a: {factory: 'model.py:linear'}}", "Did you mean 'models.py'?"),
        ("models: {a: {factory: 'models.py:varid'}}", "models.py has no 'varid'. Did you mean 'varied'?"),
        ("models: {a: {factory: models.py}}", "Write file.py:function"),
        (
            "models: {a: {factory: 'models.py:linear', batch_size: {gpu0: 1}}}",
            "unknown device or mode 'gpu0'",
        ),
        ("models: {net: 'models.py:linear'}\nskip: [{model: nett, reason: x}]", "Did you mean 'net'?"),
        ("models: {net: 'models.py:linear'}\nskip: [{backend: lazzy, reason: x}]", "Did you mean 'lazy'?"),
    ],
)
def test_a_broken_suite_is_refused_by_file_and_key(project, text, message):
    (project.folder / "suite.yaml").write_text(text)
    with pytest.raises(UsageError) as refusal:
        project.plan()
    assert "suite.yaml" in str(refusal.value)
    assert message in str(refusal.value)
