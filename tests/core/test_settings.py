import json
from dataclasses import asdict

import pytest
from hypothesis import given

from benchgrid.core.errors import UsageError
from benchgrid.core.run import Run
from benchgrid.core.settings import Settings
from benchgrid.core.typed_json import parsed
from benchgrid.grid.config import load_config
from benchgrid.grid.plan import settings_of
from strategies import instances, through_json

REQUIRED = ("suite", "device", "measure", "replicates", "timeout", "gate", "speedup_over")


@given(instances(Settings))
def test_settings_survive_being_stored(settings):
    opened = parsed(Settings, through_json(asdict(settings)))
    assert opened == settings


def test_a_key_that_a_plan_lacks_has_the_configs_default():
    usual = settings_of(load_config({}), "mine", "cpu", "")
    assert parsed(Settings, {name: asdict(usual)[name] for name in REQUIRED}) == usual


@pytest.mark.parametrize("settings", [None, [], {}, {"limits": 1}, {"compare": {"axis": "env"}}])
def test_a_plan_with_damaged_settings_is_named(project, settings):
    path = project.suite("linear").made_up_run().root / "plan.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "settings": settings}))
    with pytest.raises(UsageError, match=r"plan\.json is damaged"):
        Run.open(path.parent)
