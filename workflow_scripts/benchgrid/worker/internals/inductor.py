"""Inductor's graphs, and its probes of the host."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from benchgrid.core.files import write_atomically
from benchgrid.core.host import cpu_flags, host_folder
from benchgrid.core.text import digest
from benchgrid.worker.internals import optional


@optional
def on_lowered_graph(keep: Callable[[torch.fx.GraphModule, bool], None]) -> None:
    """`keep` gets each graph as it is lowered, after every pass, and whether autotuning is on."""
    from torch._inductor import config
    from torch._inductor.graph import GraphLowering

    original = GraphLowering.run

    def run(self: Any, *args: Any) -> Any:
        keep(self.module, bool(config.max_autotune))
        return original(self, *args)

    GraphLowering.run = run


def toolchain() -> list[Any]:
    compiler = shutil.which(os.environ.get("CXX", "g++"))
    return [sys.executable, torch.__file__, torch.__version__, compiler and os.stat(compiler).st_mtime]


@optional
def remember_instruction_sets() -> None:
    """Each probe compiles a file and imports torch again. What passed once on this host need not."""
    from torch._inductor.cpu_vec_isa import VecISA

    original = VecISA.check_build

    def check_build(self: Any, code: str) -> bool:
        key = digest([toolchain(), sorted(cpu_flags()), self.build_arch_flags(), code])
        passed = host_folder() / f"isa-{key}"
        if not passed.exists() and original(self, code):
            passed.touch()
        return passed.exists()

    VecISA.check_build = check_build


@optional
def probe_instruction_sets() -> None:
    """Side by side, where Inductor would try them one after another."""
    from torch._inductor.cpu_vec_isa import supported_vec_isa_list, x86_isa_checker

    flags = set(x86_isa_checker())
    with ThreadPoolExecutor() as pool:
        list(pool.map(bool, [isa for isa in supported_vec_isa_list if flags.issuperset(str(isa).split())]))


@optional
def wait_for_compile_workers() -> None:
    """Until they are up, Triton's kernels are compiled one at a time, and the model would pay for that."""
    from torch._inductor.async_compile import AsyncCompile

    if hasattr(AsyncCompile, "wait_pool_ready"):
        AsyncCompile.wait_pool_ready()


def cache_folder() -> Path:
    from torch._inductor.runtime.runtime_utils import cache_dir

    return Path(cache_dir())


@optional
def built_kernels() -> set[Path]:
    return {path.relative_to(cache_folder()) for path in cache_folder().glob("??/*.so")}


def copy_kernels(names: Iterable[Path], source: Path, target: Path) -> None:
    with suppress(OSError):  # what is not copied is built again
        for name in names:
            if not (target / name).exists():
                write_atomically(target / name, (source / name).read_bytes())


@contextmanager
def kernels_shared_on_this_host() -> Iterator[None]:
    """For the toy alone, never a model. A kernel's name is a hash of its code and flags."""
    before = built_kernels()
    if before is None:
        yield
        return
    built_at = os.stat(torch._C.__file__).st_mtime  # a source build keeps its version
    shared = host_folder() / f"toy-{digest([toolchain(), built_at, sorted(cpu_flags())])}"
    copy_kernels((path.relative_to(shared) for path in shared.glob("??/*.so")), shared, cache_folder())
    yield
    copy_kernels((built_kernels() or set()) - before, cache_folder(), shared)


@optional
def generated_files() -> list[Path]:
    files = sorted(cache_folder().glob("??/*.py"), key=os.path.getmtime)
    return [path for path in files if "def call(" in path.read_text()]


@optional
def asks_for_cuda_graphs(arguments: dict[str, Any]) -> bool:
    """By torch.compile's arguments, or else by the config, which a variable or a model may have set."""
    from torch._inductor import config, list_mode_options

    options = {**list_mode_options(arguments.get("mode") or "default"), **arguments.get("options", {})}
    return bool(options.get("triton.cudagraphs", config.triton.cudagraphs))


@optional
def around_recording(context: Callable[[], Any]) -> None:
    """Each CUDA graph is then recorded within it."""
    from torch._inductor.cudagraph_trees import CUDAGraphTreeManager

    original = CUDAGraphTreeManager.record_function

    def record_function(*args: Any, **kwargs: Any) -> Any:
        with context():
            return original(*args, **kwargs)

    CUDAGraphTreeManager.record_function = record_function


@optional
def recorded_cuda_graphs() -> int:
    from torch._inductor.cudagraph_trees import get_manager

    manager = get_manager(torch.cuda.current_device(), create_if_none_exists=False)
    return sum(len(nodes) for nodes in manager.roots.values()) if manager else 0


def static_size(size: Any) -> int:
    """A symbolic size's present value, read without adding a guard."""
    return size if isinstance(size, int) else int(size.node.hint or 1)


def compile_package(program: Any, path: Path, options: dict[str, Any]) -> None:
    torch._inductor.aoti_compile_and_package(program, package_path=str(path), inductor_configs=dict(options))


def load_package(path: Path) -> Callable[..., Any]:
    return torch._inductor.aoti_load_package(str(path))


# For the scripts that we write.
PACKAGE = "torch._inductor"
