"""What torch assumed about the sizes of an exported program's inputs. No runtime checks that."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from benchgrid.worker.loading import import_source

ANY_SIZE = sys.maxsize
Shapes = tuple[tuple[int, ...], ...]


class Guards(NamedTuple):
    sizes: list[list[range]]
    """That each input may have, along each axis."""
    conditions: list[Any]
    """What must hold beside that, as sympy's expressions."""
    places: dict[Any, tuple[int, int]]
    """The input and the axis of each symbol in those."""
    twins: dict[tuple[int, int], tuple[int, int]]
    """Sizes that must equal an earlier one, each by its input and axis."""

    def allow(self, shapes: Shapes) -> bool:
        if not all(
            len(own) == len(shape) and all(given in sizes for sizes, given in zip(own, shape))
            for own, shape in zip(self.sizes, shapes)
        ):
            return False
        if any(shapes[one][axis] != shapes[other][its] for (one, axis), (other, its) in self.twins.items()):
            return False
        values = {symbol: shapes[place][axis] for symbol, (place, axis) in self.places.items()}
        try:
            return all(bool(condition.subs(values)) for condition in self.conditions)
        except (ZeroDivisionError, TypeError):  # one condition may make sense only where another holds
            return False

    def as_python(self, inputs: Sequence[str]) -> list[str]:
        """The conditions, on inputs of these names."""
        from torch.utils._sympy.printers import PythonPrinter

        names = {
            symbol: type(symbol)(f"{inputs[place]}.shape[{axis}]", **symbol.assumptions0)
            for symbol, (place, axis) in self.places.items()
        }
        return [PythonPrinter().doprint(condition.xreplace(names)) for condition in self.conditions]

    def are_on(self, place: int, axis: int) -> bool:
        """Whether any condition is about this size."""
        return any(self.places[each] == (place, axis) for one in self.conditions for each in one.free_symbols)


class TracedSizes:
    """Make it from the fake inputs as tracing starts. Later, a symbol may have been replaced by a number."""

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        sizes: list[list[Any]] = [list(tensor.shape) for tensor in tensors]
        self._sizes = [[size if isinstance(size, int) else size.node.expr for size in each] for each in sizes]
        self._env = next(
            (size.node.shape_env for each in sizes for size in each if type(size) is not int), None
        )

    def _range_of(self, size: Any) -> range:
        if self._env is not None and not isinstance(size, int) and not self._env.replace(size).is_number:
            bounds = self._env.var_to_range[size]
            # Tracing takes a free size to be neither 0 nor 1, and notes no guard for a branch on that.
            return range(max(int(bounds.lower), 2), int(min(bounds.upper + 1, ANY_SIZE)))
        fixed = size if self._env is None or isinstance(size, int) else int(self._env.replace(size))
        return range(fixed, fixed + 1)

    def guards(self) -> Guards:
        """As they are now. Compiling the program may add some."""
        sizes, env = [list(map(self._range_of, each)) for each in self._sizes], self._env
        if env is None:
            return Guards(sizes, [], {}, {})
        places = {
            size: (place, axis)
            for place, each in enumerate(self._sizes)
            for axis, size in enumerate(each)
            if not isinstance(size, int) and size.is_symbol
        }
        assumed = [guard.expr for guard in env.guards]
        assumed += [each.expr for asserts in env.deferred_runtime_asserts.values() for each in asserts]
        free = {size: now for size in places if not (now := env.replace(size)).is_number}
        first = {now: places[size] for size, now in reversed(free.items())}
        twins = {places[size]: first[now] for size, now in free.items() if first[now] != places[size]}
        places |= {now: place for now, place in first.items() if now in places}
        conditions = [import_source("sympy").Eq(size, now) for size, now in free.items() if now not in places]
        conditions += [each for each in map(env.replace, assumed) if not self._follows_from_ranges(each)]
        on_inputs = (each for each in conditions if each.free_symbols and each.free_symbols <= places.keys())
        return Guards(sizes, list(dict.fromkeys(on_inputs)), places, twins)

    def _follows_from_ranges(self, condition: Any) -> bool:
        from torch.utils._sympy.value_ranges import bound_sympy

        assert self._env is not None
        try:
            return bool(bound_sympy(condition, self._env.var_to_range).lower)
        except Exception:  # not every function has bounds, and a needless condition does no harm
            return False


def writes_to(tensor: torch.Tensor) -> int:
    """A number that grows with each write in place."""
    return tensor._version
