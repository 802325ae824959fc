"""Traces a call with torch.export, as a program that takes and gives only tensors."""

from __future__ import annotations

import functools
import re
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch

from benchgrid.worker.failures import describe_failure
from benchgrid.worker.internals.guards import Shapes, TracedSizes, writes_to
from benchgrid.worker.models.inputs import map_inputs
from benchgrid.worker.source_lines import line_of_failed_node, line_that_raised
from benchgrid.worker.trees import DEEPEST, children_of, named_leaves


class ExportError(Exception):
    pass


def root_cause(error: BaseException) -> BaseException:
    while error.__cause__:
        error = error.__cause__
    return error


def not_exported(error: BaseException, folder: str | None, while_tracing: bool = False) -> ExportError:
    cause = root_cause(error)
    line = line_that_raised(error, folder) if while_tracing else line_of_failed_node(cause, folder)
    return ExportError((f"at {line}: " if line else "") + describe_failure(cause).reason)


class Flat(NamedTuple):
    """The tensors in a nest, each once, by their paths. `constants` is all else in it."""

    tensors: dict[str, torch.Tensor]
    constants: tuple[tuple[str, Any], ...]

    @classmethod
    def of(cls, nest: Any) -> Flat:
        tensors, constants, paths = {}, [], dict[int, str]()
        for path, leaf in named_leaves(nest, ""):
            if not isinstance(leaf, torch.Tensor):
                constants.append((path, repr(leaf)))
            elif paths.setdefault(id(leaf), path) == path:
                tensors[path] = leaf
                constants.append((path, leaf.dtype))
            else:
                constants.append((path, paths[id(leaf)]))
        return cls(tensors, tuple(constants))

    @property
    def shapes(self) -> Shapes:
        return tuple([tensor.shape for tensor in self.tensors.values()])

    def names(self, kind: str, taken: Sequence[str] = ()) -> list[str]:
        """Such as input_ids where the nest has that name once, and else such as input_0."""
        words = [re.search(r"(?<=\.)[A-Za-z]\w*$|$", path, re.ASCII)[0] for path in self.tensors]  # type: ignore[index]
        is_free = [word and words.count(word) == 1 and word not in taken for word in words]
        return [word if is_free[place] else f"{kind}_{place}" for place, word in enumerate(words)]


def filler_of(nest: Any) -> Callable[[Sequence[torch.Tensor]], Any]:
    """A function that gives the same nest with other tensors. It is timed, so the usual nests are quick."""
    places = {id(tensor): place for place, tensor in enumerate(Flat.of(nest).tensors.values())}
    if isinstance(nest, torch.Tensor):
        return lambda tensors: tensors[0]
    if type(nest) is tuple and all(id(each) in places for each in nest):
        order = [places[id(each)] for each in nest]
        return lambda tensors: tuple([tensors[place] for place in order])
    if isinstance(nest, OrderedDict) and all(
        each is None or id(each) in places for each in (*nest.values(), *vars(nest).values())
    ):
        return functools.partial(filled_model_output, nest, places)
    return lambda tensors: map_inputs(lambda tensor: tensors[places[id(tensor)]], nest)


def filled_model_output(like: Any, places: dict[int, int], tensors: Sequence[torch.Tensor]) -> Any:
    """Without the constructor of transformers' ModelOutput, which takes 0.1 ms with cold caches."""
    made = OrderedDict.__new__(type(like))
    for key, value in OrderedDict.items(like):
        OrderedDict.__setitem__(made, key, None if value is None else tensors[places[id(value)]])
    for name, value in vars(like).items():
        vars(made)[name] = None if value is None else tensors[places[id(value)]]
    return made


def holds_a_free_size(nest: Any, depth: int = 0) -> bool:
    if isinstance(nest, (torch.SymInt, torch.SymFloat, torch.SymBool)):
        return True
    if isinstance(nest, torch.Tensor) or depth == DEEPEST:
        return False
    return any(holds_a_free_size(child, depth + 1) for _, child in children_of(nest))


def weights_and_buffers(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {
        **dict(module.named_parameters(remove_duplicate=False)),
        **dict(module.named_buffers(remove_duplicate=False)),
    }


def write_back(assignments: list[tuple[torch.Tensor, torch.Tensor]]) -> None:
    """torch.export does this for `self.buffer = value` only in the outermost module, which is ours."""
    copies = [(buffer, value.clone()) for buffer, value in assignments if buffer.shape == value.shape]
    for buffer, value in copies:
        buffer.copy_(value)


class Seen(NamedTuple):
    """While a call was traced."""

    sizes: TracedSizes
    output: Any
    written: list[str]


class FlatCall(torch.nn.Module):
    def __init__(
        self, function: Callable[..., Any], call: tuple[Any, Any], keep: Callable[[Seen], None]
    ) -> None:
        super().__init__()
        owners = (function, getattr(function, "__self__", None), *call[0])
        self.model = torch.nn.ModuleList(each for each in owners if isinstance(each, torch.nn.Module))
        self.training = False
        fill = filler_of(call)

        def run(tensors: Sequence[torch.Tensor]) -> Any:
            sizes, (args, kwargs) = TracedSizes(tensors), fill(tensors)
            before = {name: (each, writes_to(each)) for name, each in weights_and_buffers(self).items()}
            output = function(*args, **kwargs)
            if holds_a_free_size(output):
                raise ExportError("it returns a size as a number, and a runtime gives only tensors")
            after = weights_and_buffers(self)
            assigned = {
                name: after[name] for name, (each, _) in before.items() if after.get(name, each) is not each
            }
            changed = [name for name, (each, writes) in before.items() if writes_to(each) != writes]
            keep(Seen(sizes, output, [*changed, *assigned]))
            # ONNX would rename an input that is also an output, and a buffer that is may be overwritten.
            given = set(map(id, tensors))
            results = tuple(
                each.clone() if assigned or id(each) in given else each
                for each in Flat.of(output).tensors.values()
            )
            write_back([(before[name][0], value) for name, value in assigned.items()])
            return results

        self.run = run

    def forward(self, tensors: list[torch.Tensor]) -> Any:
        """One list, since torch 2.9 writes broken guards for *args."""
        return self.run(tensors)


class Traced(NamedTuple):
    program: Any
    inputs: dict[str, torch.Tensor]
    """Examples, by name."""
    outputs: list[str]
    sizes: TracedSizes
    held: dict[str, torch.Tensor]
    """The model's own weights and buffers, by their names in the program."""
    written: list[str]
    """Those of them that a call changes."""
    fill_output: Callable[[Sequence[torch.Tensor]], Any]


def differing_axes(shapes: Shapes, seen: Iterable[Shapes]) -> list[list[int]]:
    """For each input, those along which another call has another size."""
    return [
        [
            axis
            for axis, size in enumerate(shape)
            if any(size != each[axis] for each in others if len(each) == len(shape))
        ]
        for shape, *others in zip(shapes, *seen)
    ]


def trace(
    function: Callable[..., Any], call: tuple[Any, Any], free_axes: list[list[int]], folder: str | None
) -> Traced:
    """Each input's sizes along its `free_axes` are left free, as far as the model allows that."""
    flat, free, calls = Flat.of(call), torch.export.ShapesCollection(), list[Seen]()
    examples = [tensor.detach() for tensor in flat.tensors.values()]
    for tensor, axes in zip(examples, free_axes):
        if axes:
            free[tensor] = dict.fromkeys(axes, torch.export.Dim.AUTO)
    try:
        module = FlatCall(function, call, calls.append)
        program = torch.export.export(
            module, (examples,), dynamic_shapes=free if len(free) else None, strict=False
        )
    except Exception as error:
        raise not_exported(error, folder, while_tracing=True) from error
    sizes = calls[0].sizes.guards().sizes
    still_free = [[axis for axis in axes if len(own[axis]) > 1] for axes, own in zip(free_axes, sizes)]
    if still_free != free_axes:  # or the file would declare a size as free that is baked in
        return trace(function, call, still_free, folder)
    names = flat.names("input")
    return Traced(
        program,
        dict(zip(names, examples)),
        Flat.of(calls[-1].output).names("output", names),
        calls[0].sizes,
        weights_and_buffers(module),
        calls[-1].written,
        filler_of(calls[-1].output),
    )
