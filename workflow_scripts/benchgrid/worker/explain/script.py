"""Writes a graph as a script that shows its fault with only torch and the backend."""

from __future__ import annotations

import keyword
import re
from pathlib import Path

import torch

from benchgrid.core.findings import CRASH, TIMEOUT, WRONG, Case, Outcome
from benchgrid.core.secrets import fit_to_share
from benchgrid.core.spec import Spec
from benchgrid.worker.backends.base import backend_class
from benchgrid.worker.explain.graph import Graph
from benchgrid.worker.explain.runner import COTANGENT_SEED
from benchgrid.worker.explain.trial import SCALES

ERROR_OF_VALUES = (
    "(actual - expected).where(actual != expected, 0).norm() / (expected.nan_to_num(0, 0, 0).norm() or 1)"
)
ERROR_OF_DRAWS = (
    "abs(actual.norm() / expected.norm() - 1)"
    " + abs((actual == 0).sum() - (expected == 0).sum()) / actual.numel()"
)


def import_line(source: str, name: str) -> tuple[str, str]:
    """For `file.py` or `package.module`: the statement, and the folder that must be on the path."""
    is_file = source.endswith(".py")
    module, folder = (Path(source).stem, str(Path(source).expanduser().parent)) if is_file else (source, "")
    if all(word.isidentifier() and not keyword.iskeyword(word) for word in module.split(".")):
        return (f"from {module} import {name}" if name else f"import {module}"), folder
    return (f"{name} = __import__({module!r}).{name}" if name else f"__import__({module!r})"), folder


class Script:
    """`inputs` has an expression for each of the graph's. `outcome` is that of running the graph."""

    def __init__(self, spec: Spec, graph: Graph, inputs: list[str], case: Case, outcome: Outcome) -> None:
        self.spec, self.graph, self.inputs, self.case, self.outcome = spec, graph, inputs, case, outcome
        self.names = [node.name for node in graph.module.graph.nodes if node.op == "placeholder"]
        self.home = graph.device.type
        self.device = (
            "torch_xla.device()" if spec.backend.xla else repr(spec.device_row.torch_type or self.home)
        )
        self.in_steps = outcome.step > 0

    def _imports(self, limit_s: float) -> list[str]:
        spec, backend = self.spec, self.spec.backend
        variables = fit_to_share(spec.variables)
        withheld = [name for name in spec.variables if name not in variables]
        variables |= {"PJRT_DEVICE": spec.device_row.pjrt} if backend.xla else {}
        variables |= {"ORT_DISABLE_TELEMETRY": "1"} if backend.takes_onnx else {}
        source, _, function = (backend.compiler or "").rpartition(":")
        sources = [(spec.device_row.module, ""), (backend.module, ""), (source, function.partition(".")[0])]
        own = [import_line(module, name) for module, name in sources if module]
        folders = dict.fromkeys(str(Path(spec.directory or "", folder)) for _, folder in own)
        apart = self.outcome.kind in (CRASH, TIMEOUT)
        needed = {"os": variables, "subprocess": apart, "sys": True}
        lines = [*(f"import {module}" for module, is_needed in needed.items() if is_needed), ""]
        if apart:
            timeout = f", timeout={limit_s:.0f}" if self.outcome.kind == TIMEOUT else ""
            lines += [
                "if not sys.argv[1:]:  # the work is done by a second process, which may die or hang",
                f"    child = subprocess.run([sys.executable, '-u', __file__, 'child']{timeout})",
                "    sys.exit(child.returncode != 0)",
            ]
        if withheld:
            lines.append(f"# The cell also had these variables: {' '.join(withheld)}")
        if variables:
            lines.append(f"os.environ.update({variables!r})")
        lines += [f"sys.path.insert(0, {folder!r})" for folder in folders]
        lines += [
            "import torch",
            *(["import torch_xla"] if backend.xla else []),
            *(line for line, _ in own),
        ]
        if self.home == "cuda" and spec.precision != "native":
            tf32 = spec.precision == "tf32"
            lines.append(f"torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = {tf32}")
        return lines

    def _function(self) -> list[str]:
        code = self.graph.module.graph.python_code("self").src
        body = code.partition("def forward(")[2].splitlines()[1:]
        lines = [re.sub(r";  [\w =]+ = None$", "", line) for line in body if line.strip()]
        lines = [re.sub(rf"\bdevice\(type='{self.home}'[^)]*\)", "device", line) for line in lines]
        lines = [re.sub(r"(?<![\w.'])(inf|nan)\b(?!')", r"torch.\1", line) for line in lines]
        lines = [re.sub(r"(?<![\w.])device\(", "torch.device(", line) for line in lines]
        takes_device = any(re.search(r"(?<![\w.])device\b(?! =)", line) for line in lines)
        self.last_arguments = ["device"] if takes_device else []
        return [f"def function({', '.join([*self.names, *self.last_arguments])}):", *lines]

    def _input(self, tensor: torch.Tensor, expression: str) -> str:
        if self.in_steps and tensor.is_floating_point():
            expression += ".mul(scale)"
        if tensor.device.type == self.home and self.device != repr(self.home):
            expression += ".to(device)"
        if isinstance(tensor, torch.nn.Parameter):
            return f"torch.nn.Parameter({expression}{'' if tensor.requires_grad else ', False'})"
        return f"{expression}.requires_grad_()" if tensor.requires_grad else expression

    def _answer(self) -> list[str]:
        graph, names = self.graph, self.names
        lines = ["torch.manual_seed(0)"]
        lines += [f"{name} = {self._input(*each)}" for name, *each in zip(names, graph.inputs, self.inputs)]
        written = graph.written_inputs
        lines += [f"{names[place]}_copy = {names[place]}.clone()" for place in written]
        given = [name + ("_copy" if place in written else "") for place, name in enumerate(names)]
        call = f"outputs = function({', '.join([*given, *self.last_arguments])})"
        modes = ["torch.no_grad()"] if not graph.grad else []
        if graph.autocast:
            modes.append(f"torch.autocast(torch.device(device).type, {graph.autocast})")
        lines += [f"with {', '.join(modes)}:", f"    {call}"] if modes else [call]
        group, _, place = (self.outcome.tensor or "output.0").partition(".")
        if group == "gradient" or (graph.grad and self.outcome.kind != WRONG):
            lines += [
                "ends = [each for each in outputs if each.requires_grad]",
                f"torch.manual_seed({COTANGENT_SEED})",
                "torch.autograd.backward(ends, [torch.randn(each.shape).to(each) for each in ends])",
            ]
        if self.spec.backend.xla:
            lines.append("torch_xla.sync()")
        if group == "output":
            answer = f"outputs[{place}]"
        else:
            name = names[int(place)]
            gradient = f"({name} * 0 if {name}.grad is None else {name}.grad)"
            answer = gradient if group == "gradient" else given[int(place)]
        lines.append(f"return {answer}.detach().cpu().double()")
        return [
            f"def answer(function, device{', scale' if self.in_steps else ''}):",
            *(f"    {line}" for line in lines),
        ]

    def _exported(self) -> list[list[str]]:
        if not self.spec.backend.runtime:
            return []
        module = [
            "class Model(torch.nn.Module):",
            "    def forward(self, inputs):",
            "        return function(*inputs)",
        ]
        lines = ["program = torch.export.export(Model(), (list(inputs),))", *backend_class(self.spec).script]
        return [module, ["def tested(*inputs):", *(f"    {line}" for line in lines)]]

    def _comparison(self) -> list[str]:
        spec, compiled = self.spec, "function"
        if compiler := spec.backend.compiler:
            backend = compiler.rpartition(":")[2] if ":" in compiler else repr(compiler)
            arguments = "".join(f", {name}={value!r}" for name, value in spec.compile_arguments.items())
            compiled = f"torch.compile(function, backend={backend}{arguments})"
        scale, label = ", scale" if self.in_steps else "", spec.cell.backend
        lines = [
            f"expected = answer(function, {self.home!r}{scale})",
            "print('eager:', expected)",
            f"actual = answer(tested, target{scale})",
            f"print({label + ':'!r}, actual)",
        ]
        if self.outcome.kind == WRONG:
            lines += [
                "if actual.shape != expected.shape:",
                "    sys.exit('wrong by its shape')",
                f"error = {ERROR_OF_DRAWS if self.case.random else ERROR_OF_VALUES}",
                f"if not error <= {self.outcome.allowed:.2g}:",
                "    sys.exit(f'wrong by {error:.3g}')",
            ]
        if self.in_steps:
            loop = f"for scale in {list(SCALES)} * {(self.case.steps + 1) // 2}:"
            lines = [loop, *(f"    {line}" for line in lines)]
        # Autograd knows only the devices that exist at the first backward pass.
        setup = [f"target = {self.device}"]
        if not spec.backend.runtime:
            setup.append(f"tested = {compiled}")
        return ["torch.set_printoptions(threshold=20, edgeitems=2)", *setup, *lines]

    def text(self, title: str, limit_s: float) -> str:
        heading = [
            f"# {title}",
            "# This exits with 1 while the fault is there, and with 0 once it is mended.",
        ]
        blocks = [[*heading, *self._imports(limit_s)], self._function(), self._answer()]
        blocks += [*self._exported(), self._comparison()]
        return "\n\n\n".join("\n".join(block) for block in blocks) + "\n"
