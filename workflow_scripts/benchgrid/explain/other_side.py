"""What `--against` names: a backend, variant or env of the run, or the same cell of a stored run."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from benchgrid.core.backends import BACKENDS, RUNTIMES, backend_named
from benchgrid.core.cell import BASE_VARIANT, Cell
from benchgrid.core.errors import UsageError, choose
from benchgrid.core.record import Record
from benchgrid.core.run import Run, Slot
from benchgrid.core.spec import Spec
from benchgrid.core.variants import VARIANTS, Variant
from benchgrid.grid.stored_secrets import recall_secrets

AXES = ("backend", "variant", "env", "precision")


class OtherSide(NamedTuple):
    name: str
    spec: Spec
    stored: Record | None = None
    """What it left then, if it is of a stored run."""


def with_variant(spec: Spec, name: str) -> Spec:
    kept = {key: value for key, value in spec.variables.items() if key not in spec.variant.env}
    variant = VARIANTS[name]
    return replace(spec, cell=spec.cell.in_variant(name), variant=variant, variables=kept | variant.env)


def with_rewrite_of(spec: Spec, other: Spec) -> Spec:
    """Other variants are a backend's settings. A rewrite is the model, so another backend runs it too."""
    if not spec.variant.rewrite or other.cell.backend == spec.cell.backend:
        return other
    variant = Variant(rewrite=spec.variant.rewrite, is_candidate=spec.variant.is_candidate)
    return replace(other, cell=other.cell._replace(variant=spec.cell.variant), variant=variant)


def with_backend(spec: Spec, name: str) -> Spec:
    return replace(with_variant(spec, BASE_VARIANT), backend=backend_named(name), cell=plain(spec.cell, name))


def differ_in_code(one: Spec, other: Spec) -> bool:
    """Whether they run two versions of the model, at one precision and on inputs of one size."""
    is_other = one.variant.rewrite != other.variant.rewrite or one.revision != other.revision
    return is_other and (one.precision, one.cell.batch_size) == (other.precision, other.cell.batch_size)


def plain(cell: Cell, backend: str) -> Cell:
    return cell._replace(backend=backend).in_variant(BASE_VARIANT)


def in_stored_run(root: Path, cell: Cell) -> OtherSide:
    run = Run.open(root)
    recall_secrets(run.plan.settings.secrets_from)
    alike = [each.spec for each in run.plan.cells if each.spec and each.cell._replace(env=cell.env) == cell]
    if not alike:
        raise UsageError(f"--against: {root} has no cell {cell.label}. Name a run that measured it.")
    spec = max(alike, key=lambda each: each.cell.env == cell.env)
    return OtherSide(str(root), spec, Slot(root, spec, 1).outcome_or_missing())


def other_side(run: Run, spec: Spec, against: str | None) -> OtherSide | None:
    """By default its control, or a rewrite's original. None if the cell is what others are compared with."""
    cell, over = spec.cell, run.plan.settings.speedup_over
    if against is None and spec.control:
        return OtherSide(spec.control.cell.label, spec.control)
    if against is None and cell.backend == over and not spec.variant.rewrite:
        return None
    specs = {each.cell: each.spec for each in run.plan.grid if each.spec}
    if against is None and spec.variant.rewrite:
        original = specs.get(plain(cell, over)) or with_backend(spec, over)
        return OtherSide(original.cell.label, original)
    choices = {name: with_rewrite_of(spec, with_backend(spec, name)) for name in (*BACKENDS, *RUNTIMES)}
    choices |= {name: with_variant(spec, name) for name in VARIANTS}
    backends = {each.backend: specs[each] for each in specs if each == plain(cell, each.backend)}
    choices |= {name: with_rewrite_of(spec, each) for name, each in backends.items()}
    for axis in AXES:
        choices |= {
            getattr(each, axis): specs[each]
            for each in specs
            if each != cell and each._replace(**{axis: getattr(cell, axis)}) == cell
        }
    if against and against not in choices and Path(against).expanduser().is_dir():
        return in_stored_run(Path(against).expanduser(), cell)
    try:
        chosen = choices[choose(against or over, choices, "backend, variant or env")]
    except ValueError as problem:
        fix = "One of your own must be in the run, and a stored run is named by its folder."
        raise UsageError(f"--against: {problem} {fix}") from None
    return OtherSide(chosen.cell.label, chosen)
