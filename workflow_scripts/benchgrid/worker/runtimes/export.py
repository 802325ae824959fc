"""Traces a call with torch.export, as a program that takes and gives only tensors."""

from __future__ import annotations

import functools
import re
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch

from benchgrid.worker.failures import describe_failure
from benchgrid.worker.models.inputs import map_inputs
from benchgrid.worker.source_lines import line_of_failed_node, line_that_raised
from benchgrid.worker.trees import named_leaves

Shapes = tuple[tuple[int, ...], ...]
ANY_SIZE = 2**31


class ExportError(Exception):
    pass


def root_cause(error: BaseException) -> BaseException:
    while error.__cause__:
        error = error.__cause__
    return error


def not_exported(error: BaseException, folder: str | None, while_tracing: bool = False) -> ExportError:
    cause = root_cause(error)
    line = line_that_raised(error, folder) if while_tracing else line_of_failed_node(cause, folder)
    return ExportError(f"at {line}: " * bool(line) + describe_failure(cause).reason)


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


class FlatCall(torch.nn.Module):
    def __init__(
        self, function: Callable[..., Any], call: tuple[Any, Any], keep: Callable[[Any], None]
    ) -> None:
        super().__init__()
        owners = (function, getattr(function, "__self__", None), *call[0])
        self.model = torch.nn.ModuleList(each for each in owners if isinstance(each, torch.nn.Module))
        self.training = False
        fill = filler_of(call)

        def run(tensors: Sequence[torch.Tensor]) -> Any:
            args, kwargs = fill(tensors)
            keep(output := function(*args, **kwargs))
            # ONNX would rename an input that is also an output.
            given = set(map(id, tensors))
            return tuple(
                each.clone() if id(each) in given else each for each in Flat.of(output).tensors.values()
            )

        self.run = run

    def forward(self, tensors: list[torch.Tensor]) -> Any:
        """One list, since torch 2.9 writes broken guards for *args."""
        return self.run(tensors)


class Traced(NamedTuple):
    program: Any
    inputs: dict[str, torch.Tensor]
    """Examples, by name."""
    outputs: list[str]
    sizes: list[list[range]]
    """That each input may have."""
    fill_output: Callable[[Sequence[torch.Tensor]], Any]

    def takes(self, shapes: Shapes) -> bool:
        return all(
            len(own) == len(shape) and all(given in sizes for sizes, given in zip(own, shape))
            for own, shape in zip(self.sizes, shapes)
        )


def allowed_sizes(size: Any, program: Any) -> range:
    """A branch on a free size bounds it, and no runtime checks that. torch itself assumes at least 2."""
    if isinstance(size, int):
        return range(size, size + 1)
    if (bounds := program.range_constraints.get(size.node.expr)) is None:
        return range(1, ANY_SIZE)
    return range(int(bounds.lower) if bounds.lower > 2 else 1, int(min(bounds.upper + 1, ANY_SIZE)))


def trace(
    function: Callable[..., Any], call: tuple[Any, Any], seen: Iterable[Shapes], folder: str | None
) -> Traced:
    """Sizes that differ from those `seen` in other calls are left free, where the model allows that."""
    flat, free, outputs = Flat.of(call), torch.export.ShapesCollection(), list[Any]()
    examples = [tensor.detach() for tensor in flat.tensors.values()]
    for tensor, *others in zip(examples, *seen):
        alike = [shape for shape in others if len(shape) == tensor.dim()]
        differing = [
            axis for axis, size in enumerate(tensor.shape) if any(size != each[axis] for each in alike)
        ]
        if differing:
            free[tensor] = dict.fromkeys(differing, torch.export.Dim.AUTO)
    try:
        module = FlatCall(function, call, outputs.append)
        program = torch.export.export(
            module, (examples,), dynamic_shapes=free if len(free) else None, strict=False
        )
    except Exception as error:
        raise not_exported(error, folder, while_tracing=True) from error
    given = (node for node in program.graph.nodes if node.name in program.graph_signature.user_inputs)
    sizes = [[allowed_sizes(size, program) for size in node.meta["val"].shape] for node in given]
    names = flat.names("input")
    return Traced(
        program,
        dict(zip(names, examples)),
        Flat.of(outputs[-1]).names("output", names),
        sizes,
        filler_of(outputs[-1]),
    )
