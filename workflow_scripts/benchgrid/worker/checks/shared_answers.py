"""Which of the original's answers a rewrite is held to."""

from __future__ import annotations

from benchgrid.core.reference import SEPARATOR, UNSEEN
from benchgrid.core.text import count
from benchgrid.worker.checks.answers import LATER, Part, group_of
from benchgrid.worker.models.counterparts import Counterparts


def shared_part(part: Part, counterparts: Counterparts) -> Part:
    """Without the answers about tensors that the rewrite has replaced."""
    trains = any(group_of(name) == "gradient" for name in part.answers)
    differs, originals = trains and counterparts.has_new_weights, {*counterparts.names.values()}

    def is_shared(name: str) -> bool:
        trial, _, tensor = name.rpartition(SEPARATOR)
        group, _, path = tensor.removeprefix("infinities in ").partition(".")
        # Other weights train to another model, and moving them does too.
        if differs and (trial in (LATER, UNSEEN) or group == "update"):
            return False
        if group == "state" or (differs and group == "gradient" and not path.startswith("input ")):
            return path in originals
        return True

    return part._replace(answers={name: each for name, each in part.answers.items() if is_shared(name)})


def note_on_gradients(counterparts: Counterparts) -> str:
    kept = sum(name in counterparts.trained for name in counterparts.names.values())
    return (
        "the rewrite has weights of its own, so its updates were not checked, but its loss and the gradients "
        f"of {kept} of the original's {count(len(counterparts.trained), 'weight')}"
    )
