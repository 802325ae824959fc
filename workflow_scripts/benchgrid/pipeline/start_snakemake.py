"""Runs Snakemake on its arguments, with no traceback for a bad config file or Ctrl-C."""

import runpy
import signal
import sys
from itertools import takewhile
from pathlib import Path


def check_config_files(words: list[str]) -> None:
    """Snakemake reads them before the workflow does, with no limits and no line numbers."""
    from benchgrid.grid.yamlfile import load_mapping
    from benchgrid.report.progress import plain_errors

    for index, word in enumerate(words):
        flag, _, first = word.partition("=")
        if flag in ("--configfile", "--configfiles"):
            names = [first] if first else takewhile(lambda each: each[:1] != "-", words[index + 1 :])
            with plain_errors():
                for path in filter(Path.is_file, map(Path, names)):
                    load_mapping(path)


if __name__ == "__main__":
    # Nothing is under way that would need cleaning up. The workflow's `onstart` undoes this.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.path[0] = str(Path(__file__).resolve().parents[2])
    check_config_files(sys.argv[1:])
    try:
        runpy.run_module("snakemake", run_name="__main__")
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # the interpreter's exit takes a while too
