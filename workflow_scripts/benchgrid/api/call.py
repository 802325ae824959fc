"""Starts the sweep of one call, and shows its progress."""

import atexit
import functools
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchgrid.api.answer import Answer
from benchgrid.api.objects import callers_folders
from benchgrid.api.request import check_arguments, name_of, write_request
from benchgrid.core.errors import UsageError
from benchgrid.core.host import cache_folder, host_folder
from benchgrid.core.text import digest, slug
from benchgrid.launch.fork_servers import hold_fork_servers_in
from benchgrid.launch.kept_code import remove_oldest

# Begins the sweep's last line, if its config was refused.
REFUSAL = "benchgrid refuses: "
# In the user's cache: each call's objects, and its run unless it names `results`.
RUNS = "measured"


@functools.cache
def fork_servers() -> dict[str, str]:
    """A later call finds torch imported in them."""
    folder = tempfile.mkdtemp(prefix="forks-", dir=host_folder())
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return hold_fork_servers_in(Path(folder))


def variables() -> dict[str, str]:
    """Cells import what the caller can. What Inductor and pytest leave behind is not the user's wish."""
    given = {**os.environ, **fork_servers(), "PYTHONPATH": os.pathsep.join(callers_folders())}
    return {
        name: value
        for name, value in given.items()
        if name not in ("TORCHINDUCTOR_CACHE_DIR", "PYTEST_CURRENT_TEST")
    }


def run_sweep(config: Mapping[str, Any]) -> None:
    command = [sys.executable, str(Path(__file__).with_name("sweep.py"))]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(
        command, env=variables(), text=True, errors="replace", start_new_session=True, **pipes
    ) as sweep:
        assert sweep.stdin and sweep.stdout
        try:
            with sweep.stdin:
                json.dump(config, sweep.stdin)
            for line in sweep.stdout:
                if line.startswith(REFUSAL):
                    raise UsageError(json.loads(line.removeprefix(REFUSAL)))
                print(line, end="", flush=True)
        except KeyboardInterrupt:
            sweep.send_signal(signal.SIGINT)
            sweep.wait()
            raise
    if sweep.returncode:
        raise RuntimeError(
            f"benchgrid's sweep ended with status {sweep.returncode}. Its last words are above."
        )


def measure(model: Any, inputs: Any, labels: Any, rewrites: Any, keys: Mapping[str, Any]) -> Answer:
    check_arguments(model, rewrites, keys)
    remove_oldest(RUNS, spared_days=1)
    (cache := cache_folder() / RUNS).mkdir(0o700, parents=True, exist_ok=True)
    run = str(keys.get("run") or slug(name_of(model)))
    # The objects stay out of the run, which is passed around: they may hold secrets, and are executed.
    if keys.get("results"):
        results = Path(keys["results"]).expanduser().absolute()
        objects = cache / digest(results / run)
    else:
        results = Path(tempfile.mkdtemp(dir=cache))
        objects = results / ".objects"
    run_sweep(
        write_request(model, inputs, labels, rewrites, {**keys, "results": results, "run": run}, objects)
    )
    return Answer(results / run)
