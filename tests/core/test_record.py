import json

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchgrid.core.cell import Cell
from benchgrid.core.record import ACCURACIES, STATUSES, DamagedRecordError, Record
from benchgrid.core.record_file import read_record
from benchgrid.core.record_parts import Accuracy, Loss, Origin, OtherTool
from benchgrid.core.spec import LEVELS
from benchgrid.formats.schemas import record_schema
from benchgrid.launch.outcome import publish
from strategies import instances, numbers, through_json

published = instances(
    Record,
    status=st.sampled_from(STATUSES),
    origin=instances(Origin, cell=instances(Cell), measure=st.sampled_from(LEVELS)),
    metrics=st.dictionaries(st.text(max_size=5), st.none() | numbers, max_size=3),
    accuracy=st.none() | instances(Accuracy, verdict=st.sampled_from(ACCURACIES)),
)


@pytest.fixture
def run(project):
    return project.suite("linear").made_up_run()


@pytest.fixture
def slot(run):
    return run.slots(run.plan.cells[0].spec)[0]


@given(published)
def test_a_record_survives_being_stored_and_fits_the_schema(record):
    stored = through_json(record.to_json())
    assert Record.from_json(stored) == record
    jsonschema.Draft202012Validator(record_schema()).validate(stored)


def test_two_fields_are_stored_under_their_first_names():
    stored = Record("crash", lost=Loss(transient=True), imported=OtherTool(tool_pass="time")).to_json()
    assert (stored["passing"], stored["pass"]) == (True, "time")
    assert not {"transient", "tool_pass"} & set(stored)


def test_a_status_and_a_reason_make_a_failure_note(run, slot):
    note = publish(slot, Record(status="crash", reason="a node was lost"), run.plan.settings)
    assert slot.outcome() == note
    assert (note.origin.cell, note.origin.limits.timeout) == (slot.spec.cell, run.plan.settings.timeout)
    assert "accuracy" not in json.loads(slot.failure.read_text())


def test_a_note_that_is_published_again_loses_nothing(run, slot):
    publish(slot, Record("crash", "a node was lost"), run.plan.settings)
    stored = {**json.loads(slot.failure.read_text()), "host": {"name": "a node"}}
    slot.failure.write_text(json.dumps(stored))
    publish(slot, slot.outcome(), run.plan.settings)
    assert json.loads(slot.failure.read_text()) == stored


@pytest.mark.parametrize(
    "damage",
    [
        {"status": "fine"},
        {"samples_ms": None},
        {"cell": {}},
        {"accuracy": "pass"},
        {"accuracy": {"reason": ""}},
        {"proofs": []},
        {"warm_up": [1]},
    ],
)
def test_a_record_of_the_wrong_shape_is_damaged(slot, damage):
    slot.record.write_text(json.dumps({**json.loads(slot.record.read_text()), **damage}))
    with pytest.raises(DamagedRecordError):
        read_record(slot.record)
    assert slot.outcome_or_missing() == Record("missing", f"its record {slot.record.name} is damaged")
