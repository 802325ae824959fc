"""C++ and CUDA extensions that a rewrite builds with torch.utils.cpp_extension."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from benchgrid.worker.internals import optional


@optional
def reuse_built_extensions(folder: Path) -> None:
    """Those that were copied there. Ninja would build them again, since their paths have changed."""
    from torch.utils import cpp_extension

    build, built = cpp_extension._write_ninja_file_and_build_library, set(folder.rglob("*.so"))

    def build_if_absent(*args: Any, **options: Any) -> None:
        if Path(options.get("build_directory", ""), f"{options.get('name')}.so") not in built:
            build(*args, **options)

    cpp_extension._write_ninja_file_and_build_library = build_if_absent
