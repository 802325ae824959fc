import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchgrid.core.errors import UsageError
from benchgrid.core.run import Run
from benchgrid.core.settings import Settings
from benchgrid.grid.config import load_config
from benchgrid.grid.plan import settings_of
from strategies import instances, numbers, through_json

REQUIRED = ("suite", "device", "measure", "replicates", "timeout", "gate", "speedup_over")


@given(instances(Settings, threshold=st.integers() | numbers))
def test_settings_survive_being_stored(settings):
    opened = Settings.from_json(through_json(settings.to_json()))
    assert opened == settings
    assert json.dumps(opened.to_json()) == json.dumps(settings.to_json())


def test_a_key_that_a_plan_lacks_has_the_configs_default():
    usual = settings_of(load_config({}), "mine", "cpu", "")
    assert Settings.from_json({name: usual.to_json()[name] for name in REQUIRED}) == usual


@pytest.mark.parametrize("settings", [None, [], {}, {"limits": 1}, {"compare": {"axis": "env"}}])
def test_a_plan_with_damaged_settings_is_named(project, settings):
    path = project.suite("linear").made_up_run().root / "plan.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "settings": settings}))
    with pytest.raises(UsageError, match=r"plan\.json is damaged"):
        Run.open(path.parent)
