import json

import jsonschema
import pytest

from benchgrid.formats.schemas import schema_text
from benchgrid.grid.yamlfile import load_mapping
from projects import ROOT


def problems(kind, data):
    return list(jsonschema.Draft202012Validator(json.loads(schema_text(kind))).iter_errors(data))


@pytest.mark.parametrize("kind", ["config", "suite", "record"])
def test_the_published_schema_is_the_current_one(kind):
    assert (ROOT / "schemas" / f"{kind}.json").read_text() == schema_text(kind)
    jsonschema.Draft202012Validator.check_schema(json.loads(schema_text(kind)))


def test_our_own_files_meet_the_schemas_and_a_misspelt_key_does_not():
    assert problems("config", load_mapping(ROOT / "config.yaml")) == []
    assert problems("config", {"backends": "eager,lazy", "shard": "1/3", "threshold": "5%"}) == []
    for path in (ROOT / "suites").glob("*.yaml"):
        assert problems("suite", load_mapping(path)) == []
    assert problems("config", {"backend": "eager"})
    assert problems("suite", {"models": {"a": {"factory": "a.py:a", "batchsize": 2}}})
    assert problems("record", {"format": 1, "status": "ok"})
