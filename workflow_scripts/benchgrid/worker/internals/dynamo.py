"""What Dynamo captured, where it broke, and what it gave up on."""

from __future__ import annotations

import contextlib
import functools
import inspect
import linecache
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

from benchgrid.core.record_parts import GraphBreak
from benchgrid.core.text import one_line
from benchgrid.worker.internals import optional

# A frame that is skipped for one of these has a graph break; anything else is a fault, hidden.
BREAK_ERRORS = re.compile(r"Unsupported|UserError|SkipFrame|Observed|UncapturedHigherOrderOp")


def is_imported() -> bool:
    return "torch._dynamo" in sys.modules


@optional
def counters() -> dict[str, int]:
    groups = torch._dynamo.utils.counters
    return {f"{group}.{name}": value for group, values in groups.items() for name, value in values.items()}


@optional
def compile_count() -> int:
    """Grows whenever a frame, or the backward graph of one, is compiled."""
    utils = torch._dynamo.utils
    return utils.counters["frames"]["total"] + len(utils.get_compilation_metrics())


@optional
def clear() -> None:
    utils = torch._dynamo.utils
    utils.counters.clear()
    utils.graph_break_reasons.clear()
    utils.clear_compilation_metrics()
    utils.set_compilation_metrics_limit(100_000)


@optional
def recompiles() -> int:
    attempts = {str(entry.compile_id) for entry in torch._dynamo.utils.get_compilation_metrics()}
    return sum(bool(re.search(r"/[1-9]\d*$", attempt)) for attempt in attempts)


@optional
def abandoned() -> list[str]:
    """Why frames that should have compiled run in eager."""
    causes = []
    for entry in torch._dynamo.utils.get_compilation_metrics():
        failure = f"{entry.fail_type}: {entry.fail_reason}"
        function = entry.co_name or "a function"
        if re.search(r"RecompileLimit|CacheLimit|(recompile|cache_size)_limit", failure):
            why = one_line(getattr(entry, "recompile_reason", None) or "", 120)
            causes.append(f"{function} hit the recompile limit and ran in eager ({why})")
        elif entry.fail_type and not BREAK_ERRORS.search(str(entry.fail_type)):
            causes.append(f"a compiler error was suppressed, and {function} ran in eager ({failure})")
    return [one_line(cause) for cause in causes]


class GraphBreaks:
    """Dynamo's counters miss data-dependent branches and breaks in loops. Its log_graph_break gets all."""

    def __init__(self) -> None:
        self._reported: dict[tuple[str, int], str] = {}

    @optional
    def note(self, given: dict[str, Any]) -> None:
        """`given` are that function's arguments. Newer versions put a heading before the error's words."""
        reason, error = given.get("reason", ""), given.get("exc") or sys.exc_info()[1]
        stack = given.get("user_stack")
        if (words := getattr(error, "msg", None)) and words in reason:
            reason, stack = words, stack or getattr(error, "real_stack", None)
        stack, code = stack or torch._guards.TracingContext.extract_stack(), given["code_options"]
        site = (
            (stack[-1].filename, stack[-1].lineno) if stack else (code["co_filename"], code["co_firstlineno"])
        )
        self._reported.setdefault(site, reason.strip().partition("\n")[0])

    @optional
    def listen(self) -> None:
        from torch._dynamo import symbolic_convert

        is_a_function = hasattr(symbolic_convert, "log_graph_break")  # later it is a method
        owner = symbolic_convert if is_a_function else symbolic_convert.InstructionTranslatorBase
        original = owner.log_graph_break

        def log_graph_break(*args: Any, **kwargs: Any) -> Any:
            self.note(inspect.signature(original).bind(*args, **kwargs).arguments)
            return original(*args, **kwargs)

        owner.log_graph_break = functools.wraps(original)(log_graph_break)
        torch._logging.set_logs(graph_breaks=True)  # for the cell's log

    @optional
    def sites(self) -> list[GraphBreak]:
        """One entry for each source line, however many callers and recompiles met it."""
        found = dict(self._reported)
        for entry in torch._dynamo.utils.graph_break_reasons:
            if entry.user_stack:
                frame = entry.user_stack[-1]
                found.setdefault((frame.filename, frame.lineno), entry.reason.splitlines()[0])
        return [
            GraphBreak(file, line, one_line(why), one_line(linecache.getline(file, line)))
            for (file, line), why in found.items()
        ]


@optional
def on_captured_graph(keep: Callable[[torch.fx.GraphModule], None], around: Callable[[], Any]) -> None:
    from torch._dynamo.output_graph import OutputGraph

    original = OutputGraph.call_user_compiler

    def call_user_compiler(self: Any, graph: torch.fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
        keep(graph)
        with around():
            return original(self, graph, *args, **kwargs)

    OutputGraph.call_user_compiler = call_user_compiler


class InstalledGraphs:
    """Dynamo's bytecode calls each compiled graph by a global name, where another function can stand in."""

    def __init__(self) -> None:
        self._places: list[tuple[dict[str, Any], str]] = []

    @optional
    def find(self) -> None:
        from torch._dynamo.output_graph import OutputGraph

        original = OutputGraph.install_global_unsafe

        def install_global_unsafe(graph: Any, name: str, value: Any) -> None:
            original(graph, name, value)
            if name.startswith("__compiled_fn"):
                self._places.append((graph.global_scope, name))

        OutputGraph.install_global_unsafe = install_global_unsafe

    @contextlib.contextmanager
    def wrapped_in(self, wrap: Callable[[Any], Any]) -> Iterator[None]:
        graphs = [(scope, name, scope[name]) for scope, name in self._places if name in scope]
        for scope, name, graph in graphs:
            scope[name] = torch.compiler.disable(wrap(graph))
        try:
            yield
        finally:
            for scope, name, graph in graphs:
                if name in scope:
                    scope[name] = graph


@optional
def mark_batch_dynamic(tensors: list[torch.Tensor], batch_size: int) -> None:
    for tensor in tensors:
        if batch_size in tensor.shape:
            torch._dynamo.maybe_mark_dynamic(tensor, list(tensor.shape).index(batch_size))


def compiled_autograd(compiled: Callable[[Any], Any]) -> Any:
    """A context for a backward pass. The public switch works only inside a compiled function."""
    from torch._dynamo import compiled_autograd

    return compiled_autograd._enable(compiled)


def allow_more_recompiles(number: int) -> None:
    torch._dynamo.config.recompile_limit += number
