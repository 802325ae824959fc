"""Writes the caller's objects to files that a cell can load, with the classes that no cell could import."""

import os
import sys
import types
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import cloudpickle

from benchgrid.core.errors import UsageError
from benchgrid.core.files import written_atomically
from benchgrid.core.pickles import SUFFIX, globals_of, import_also_from
from benchgrid.core.text import one_line

NAME = "object"


def is_importable(module: types.ModuleType) -> bool:
    """By its name, in another process. A test file that pytest has loaded by its path is not."""
    name, path = "", None
    for part in module.__name__.split("."):
        name = f"{name}.{part}".lstrip(".")
        finders = (each for each in sys.meta_path if hasattr(each, "find_spec"))
        if not (found := next(filter(None, (each.find_spec(name, path) for each in finders)), None)):
            return False
        path = list(found.submodule_search_locations or [])
    return True


class Globals:
    """Stands for a function's globals. A cell loads it as those of a real module, which Dynamo needs."""

    def __init__(self, module: str) -> None:
        self.module = module

    def __reduce__(self) -> tuple[Any, ...]:
        return globals_of, (f"callers_{self.module.strip('_').replace('.', '_')}",)


def callers_folders() -> list[str]:
    """From which it imports, apart from Python's own."""
    pythons = (sys.prefix + "/lib", sys.base_prefix + "/lib")
    own = (
        os.path.abspath(each) for each in sys.path if isinstance(each, str) and not each.startswith(pythons)
    )
    return list(dict.fromkeys(own))


class SearchPath:
    """It is loaded first, so that a later `explain` or `repro` finds the caller's modules too."""

    def __reduce__(self) -> tuple[Any, ...]:
        return import_also_from, (callers_folders(),)


def pickler_for(by_value: ExitStack) -> type[cloudpickle.Pickler]:
    """`by_value` undoes what it registers with cloudpickle."""
    seen: set[str] = set()

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, (type, types.FunctionType)) and (name := value.__module__) not in seen:
                seen.add(name)
                if (module := sys.modules.get(name)) and is_the_callers(module):
                    self.globals_ref[id(vars(module))] = Globals(name)
                    if name != "__main__" and name not in cloudpickle.list_registry_pickle_by_value():
                        cloudpickle.register_pickle_by_value(module)
                        by_value.callback(cloudpickle.unregister_pickle_by_value, module)
            if isinstance(value, sys.modules["torch"].nn.Module) and hasattr(value, "parametrizations"):
                return (
                    object.__new__,
                    (type(value),),
                    vars(value),
                )  # its class, which is made at run time, refuses
            return super().reducer_override(value)

    return Pickler


def is_the_callers(module: types.ModuleType) -> bool:
    file = getattr(module, "__file__", None) or ""
    is_own_source = (
        file.endswith(".py") and "-packages" not in file and not file.startswith(sys.base_prefix + "/lib")
    )
    return module.__name__ == "__main__" or (is_own_source and not is_importable(module))


def save(value: Any, path: Path, what: str) -> str:
    """Returns the name by which a suite or config gives it."""
    with ExitStack() as by_value, written_atomically(path.with_suffix(SUFFIX)) as file:
        pickle = types.SimpleNamespace(__name__="cloudpickle", Pickler=pickler_for(by_value))
        try:
            sys.modules["torch"].save(
                {"path": SearchPath(), NAME: value}, file, pickle_module=pickle, pickle_protocol=5
            )
        except OSError:
            raise
        except Exception as error:
            fix = "Cells run in processes of their own, so define that part in a file that they can import."
            raise UsageError(f"{what} cannot be pickled: {one_line(error)}. {fix}") from None
    return f"{path.with_suffix(SUFFIX)}:{NAME}"
