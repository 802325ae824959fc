"""The rules of docs/development.md on what may import what."""

import ast
import graphlib
import re
import subprocess
import sys

import pytest

from projects import ROOT

PACKAGE = ROOT / "workflow_scripts" / "benchgrid"
LAYERS = [
    "core",
    "baselines",
    "grid",
    "launch",
    "timing",
    "serving",
    "tuning",
    "cluster",
    "analysis",
    "explain",
    "report",
    "formats",
    "pipeline",
    "cli",
    "api",
]
WORKER_LIBRARIES = {"torch", "numpy", "torch_xla", "torchvision", "timm", "transformers", "onnxscript"}
WORKER_LIBRARIES |= {"onnxruntime", "openvino", "tokenizers"}


def imports_in(path):
    """Wherever they stand: in a function or under TYPE_CHECKING too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imports(folder):
    for path in (PACKAGE / folder).rglob("*.py") if folder else PACKAGE.glob("*.py"):
        yield from imports_in(path)


def import_cycle(package):
    """The modules of one cycle, or None."""
    paths = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in package.rglob("*.py")
    }
    graph = {
        module: {name if name in paths else name.rpartition(".")[0] for name in imports_in(path)}
        for module, path in paths.items()
    }
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def test_every_folder_has_its_place_among_the_layers():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == {*LAYERS, "worker"}


@pytest.mark.parametrize("folder", [*LAYERS, "worker", ""])
def test_a_folder_imports_only_what_it_may(folder):
    names = list(imports(folder))
    ours = {name.split(".")[1] for name in names if name.startswith("benchgrid.")}
    libraries = {name.split(".")[0] for name in names} - set(sys.stdlib_module_names) - {"benchgrid"}
    if folder == "worker":
        assert ours <= {"core", "worker"}
        assert libraries <= {*WORKER_LIBRARIES, "cloudpickle"}
        return
    assert "worker" not in ours
    assert not libraries & (WORKER_LIBRARIES - {"numpy"})
    if folder:
        assert ours <= set(LAYERS[: LAYERS.index(folder) + 1])
    if folder == "core":
        assert libraries == {
            "pydantic",
            "pydantic_core",
            "pynvml",
        }  # in functions that the worker never calls


def test_core_can_be_imported_with_only_the_standard_library():
    modules = ", ".join(f"benchgrid.core.{path.stem}" for path in (PACKAGE / "core").glob("[a-z]*.py"))
    subprocess.run([sys.executable, "-S", "-c", f"import {modules}"], cwd=PACKAGE.parent, check=True)


def test_no_modules_import_each_other_in_a_cycle():
    assert import_cycle(PACKAGE) is None


def test_a_cycle_is_found_through_functions_and_type_checking_blocks(tmp_path):
    (tmp_path / "ours").mkdir()
    (tmp_path / "ours" / "a.py").write_text("def late():\n    from ours import b\n")
    (tmp_path / "ours" / "b.py").write_text("if TYPE_CHECKING:\n    from ours.a import late\n")
    assert set(import_cycle(tmp_path / "ours")) == {"ours.a", "ours.b"}


def test_private_torch_apis_stay_in_internals():
    private = re.compile(r"\btorch(_xla)?\._[A-Za-z]")
    files = [path for path in (PACKAGE / "worker").rglob("*.py") if private.search(path.read_text())]
    files.remove(PACKAGE / "worker" / "shipping" / "load.py")  # which is shipped without the rest
    assert {path.parent for path in files} == {PACKAGE / "worker" / "internals"}


def test_nothing_private_of_snakemake_is_used():
    public = {"snakemake.logging.logger", "snakemake.io.ancient"}
    public |= {f"snakemake.cli.{name}" for name in ("main", "get_profile_dir", "get_argument_parser")}
    sources = {path: path.read_text() for path in PACKAGE.rglob("*.py")}
    assert {name for path in sources for name in imports_in(path) if name.startswith("snakemake.")} <= public
    users = {path.name for path, text in sources.items() if re.search(r"workflow\.[a-z_]", text)}
    assert users == {"invocation.py", "slurm_executor.py"}
    assert not any(
        re.search(r"(workflow|modifier|theirs)\.[\w.]*\b_[a-z]", text) for text in sources.values()
    )


def test_the_probe_of_an_env_needs_only_the_standard_library():
    tree = ast.parse((PACKAGE / "grid" / "probe.py").read_text())
    modules = [node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    modules += [each.name for node in ast.walk(tree) if isinstance(node, ast.Import) for each in node.names]
    assert {name.partition(".")[0] for name in modules} <= set(sys.stdlib_module_names)


def test_what_the_snakefile_imports_is_light():
    # Snakemake's Slurm plugin has loaded some of these already, so importing them is made to fail.
    heavy = dict.fromkeys(["pandas", "numpy", "matplotlib", "scipy"])
    code = f"import sys, benchgrid.pipeline.invocation, snakemake.logging; sys.modules.update({heavy})\n"
    subprocess.run([sys.executable, "-c", f"{code}import benchgrid.pipeline.monitor"], check=True)
