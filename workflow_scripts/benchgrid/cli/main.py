"""The `benchgrid` command."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from benchgrid.analysis.compare import METRICS
from benchgrid.analysis.merge import gather, merge
from benchgrid.analysis.results import collect
from benchgrid.baselines import locate
from benchgrid.cli import bisect
from benchgrid.cli.init import copy_profile, write_starter
from benchgrid.cli.run import become_snakemake
from benchgrid.core.errors import USERS_ERRORS, UsageError, choose, describe
from benchgrid.core.record import COSTS, GATEABLE
from benchgrid.core.run import Run
from benchgrid.core.text import count
from benchgrid.pipeline import stages
from benchgrid.report import terminal
from benchgrid.report.trend_files import write_trends
from benchgrid.report.wording import next_steps

IMPORT_OPTIONS = ("suite", "backend", "precision", "mode", "device", "time")
FORMATS = ("xla", "pytorch", "database")


def absent_lines(run: Run) -> list[str]:
    return [f"Shard {shard} is absent, so its cells are missing." for shard in run.plan.absent_shards]


def apply_options(run: Run, options: argparse.Namespace) -> None:
    settings = run.plan.settings
    if options.baseline not in (None, settings["baseline"]):
        settings["baseline"] = options.baseline
        run.plan.command = []  # it would accept into another file
    if "history" in options:
        settings["history"] = options.history
    if options.gate:
        try:
            settings["gate"] = [
                choose(word, [*GATEABLE, *COSTS], "metric") for word in options.gate.split(",")
            ]
        except ValueError as problem:
            raise UsageError(f"--gate: {problem}") from None
        if set(settings["gate"]) & set(COSTS) and not Path(settings["baseline"] or "none").is_dir():
            print("Note: time and memory are gated only against a run's folder.")


def report_on(run: Run) -> int:
    given = run.plan.settings["baseline"]
    absent = given and given.casefold() != "none" and not Path(given).expanduser().exists()
    diff = stages.report(run, None if absent else locate.to_read(run.plan.settings))
    if absent:
        raise UsageError(
            f"the baseline {given} is not here. Name one with --baseline FILE, or --baseline none."
        )
    print(*absent_lines(run), *stages.closing_lines(run, diff), sep="\n")
    return int(diff.fails)


def report_command(options: argparse.Namespace) -> int:
    run = Run.open(options.run)
    apply_options(run, options)
    return report_on(run)


def merge_command(options: argparse.Namespace) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        run = merge(gather(options.runs, Path(scratch), but=options.to), options.to)
    apply_options(run, options)
    run.save()
    return report_on(run)


def diff_command(options: argparse.Namespace) -> int:
    run = Run.open(options.run)
    apply_options(run, options)
    diff = stages.judge_run(run, collect(run), locate.to_read(run.plan.settings))
    stages.write_diff(run, diff, options.to)
    steps = terminal.step_lines(next_steps(diff, run.plan, str(run.root)))
    print(
        *absent_lines(run),
        *terminal.comparison_lines(diff.compared, run.plan),
        *terminal.diff_lines(diff, run.root),
        *steps,
        sep="\n",
    )
    return int(diff.fails)


def accept_command(options: argparse.Namespace) -> int:
    with tempfile.TemporaryDirectory() as sources, tempfile.TemporaryDirectory() as joined:
        run = merge(gather(options.runs, Path(sources)), Path(joined))
        apply_options(run, options)
        path = locate.to_write(run.plan.settings)
        acceptance = stages.update_baseline(run, collect(run), path, options.accept_lost)
    print(*absent_lines(run), *terminal.acceptance_lines(acceptance, path, "--accept-lost"), sep="\n")
    return 0


def repro_command(options: argparse.Namespace) -> int:
    from benchgrid.launch.repro import repro_script

    print(repro_script(Run.open(options.run), " ".join(options.cell)))
    return 0


def init_command(options: argparse.Namespace) -> int:
    run = " ".join(filter(None, [os.environ.get("BENCHGRID_RUN"), "benchgrid run"]))
    if options.profile:
        (written,) = copy_profile(options.profile, Path())
        print(f"Wrote {written}. Edit it, and type:\n  {run} --profile profiles/{options.profile}")
    else:
        print(f"Wrote {', '.join(write_starter(options.model, Path()))}. To measure, type:\n  {run}")
    return 0


def doctor_command(options: argparse.Namespace) -> int:
    from benchgrid.cli.doctor import FIX, examine

    findings = examine()
    print(*(f"{level:<5}{text}" for level, text in findings), sep="\n")
    return int(any(level == FIX for level, _ in findings))


def import_command(options: argparse.Namespace) -> int:
    from benchgrid.formats.importing import read_files, write_run

    given = {key: value for key in IMPORT_OPTIONS if (value := getattr(options, key))}
    runs, notices = read_files(options.files, given)
    written = [write_run(imported, options.to) for imported in runs]
    write_trends(options.to, written[-1].plan.settings)
    for run in written:
        stages.report(run, None)
        print(f"{run.root}: {count(len(run.plan.cells), 'cell')}")
    print(*(f"Note: {notice}" for notice in notices), f"Trends are in {options.to}/trends.csv.", sep="\n")
    return 0


def export_command(options: argparse.Namespace) -> int:
    from benchgrid.formats.exporting import export

    run = Run.open(options.run)
    print(*export(collect(run), options.format or FORMATS, options.to, options.hardware), sep="\n")
    return 0


def schema_command(options: argparse.Namespace) -> int:
    from benchgrid.formats.schemas import schema_text

    print(schema_text(options.kind), end="")
    return 0


def search_of(options: argparse.Namespace) -> bisect.Search:
    for name in options.configfile:
        if not (options.directory / name).is_file():
            raise UsageError(f"--configfile: there is no {options.directory / name}. Correct the path.")
    return bisect.Search(options.config, options.configfile, options.metric or [], options.directory)


def check_command(options: argparse.Namespace) -> int:
    return search_of(options).check(options.good, options.env)


def bisect_command(options: argparse.Namespace) -> int:
    return bisect.bisect(search_of(options), options.envs)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="benchgrid", description="Proven benchmarks of PyTorch models.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, summary: str, gates: bool = True) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(command=globals().get(f"{name}_command"))
        if gates:
            command.add_argument(
                "--gate", metavar="METRICS", help="the gated metrics, as a,b (default: the run's)"
            )
        return command

    add("run", "Snakemake on the packaged workflow, in this folder; takes Snakemake's arguments", gates=False)
    init = add("init", "write a starter config and suite into this folder", gates=False)
    a_model = "file.py:function, torchvision:NAME, timm:NAME, or a Hugging Face id or folder"
    init.add_argument("model", nargs="?", metavar="MODEL", help=f"{a_model}; by default an example")
    init.add_argument("--profile", help="instead, copy a cluster's profile to edit, such as slurm-gpu")
    add("doctor", "check this host's compiler, devices, versions and noise", gates=False)
    reading = add("import", "make runs of the results of pytorch/xla's runner or of PyTorch's", gates=False)
    reading.add_argument("files", nargs="+", type=Path, metavar="FILE")
    for key in IMPORT_OPTIONS:
        reading.add_argument(f"--{key}", help="where a file does not say")
    writing = add("export", "write a run in other tools' formats", gates=False)
    writing.add_argument("run", type=Path, metavar="RUN")
    writing.add_argument("--format", action="append", choices=FORMATS, help="default: all")
    writing.add_argument("--hardware", metavar="NAME", help="for a reader that knows only some accelerators")
    for command in (reading, writing):
        command.add_argument("--to", type=Path, required=True, metavar="DIR")
    add("schema", "print a JSON Schema", gates=False).add_argument(
        "kind", choices=["config", "suite", "record"]
    )
    report = add("report", "rebuild a run's tables and plots from its records")
    diff = add("diff", "judge a run by a baseline file or by another run")
    diff.add_argument("baseline", metavar="BASELINE")
    diff.add_argument("--to", type=Path, metavar="DIR", help="where the diff's files go (default: RUN)")
    repro = add("repro", "print the command that runs one cell by hand", gates=False)
    for command in (report, diff, repro):
        command.add_argument("run", type=Path, metavar="RUN")
    repro.add_argument("cell", nargs="+", metavar="CELL", help="enough of its fields, or the path of its log")
    joining = add("merge", "join shards into one run")
    joining.add_argument("--to", type=Path, required=True, metavar="DIR")
    accept = add("accept", "write runs' results to a baseline")
    accept.add_argument("--accept-lost", action="store_true", help="also expect time-outs and lost jobs")
    for command in (joining, accept):
        command.add_argument("runs", nargs="+", type=Path, metavar="DIR_OR_ZIP")
    for command in (report, joining, accept):
        command.add_argument("--baseline", metavar="FILE", help="default: the run's")
    for command in (report, joining):
        command.add_argument("--history", metavar="DIR", help="add the run to this history")
    an_env = "an env's name, a Python, a requirements file, a wheel, or a pin such as torch==2.8.0"
    check = add("check", "judge one cell against a good env: exit 0 good, 1 bad, 125 undecided", gates=False)
    check.add_argument("--good", required=True, metavar="ENV", help=an_env)
    check.add_argument("--env", default="current", help="the build to judge (default: current)")
    searching = add("bisect", "find the first bad env for one cell", gates=False)
    searching.add_argument(
        "envs", nargs="+", metavar="ENV", help=f"in order, a good one first; each {an_env}"
    )
    for command in (check, searching):
        default = ", ".join(bisect.DEFAULT_METRICS)
        command.add_argument("--metric", action="append", choices=METRICS, help=f"default: {default}")
        command.add_argument("--directory", type=Path, default=Path(), help="where the config's paths start")
        command.add_argument("--configfile", nargs="+", default=[], metavar="FILE")
        command.add_argument("--config", nargs="+", default=[], metavar="KEY=VALUE", help="selects the cell")
    return parser


def main() -> int:
    if sys.argv[1:2] == ["run"]:
        become_snakemake(sys.argv[2:])
    # To git bisect, any other status would mean that the commit is bad.
    refused = bisect.UNDECIDED if sys.argv[1:2] == ["check"] else 2
    try:
        options = make_parser().parse_args()
        return options.command(options)
    except USERS_ERRORS as error:
        print(f"benchgrid: {describe(error)}", file=sys.stderr)
        return refused
    except SystemExit as stop:
        return refused if stop.code else 0


if __name__ == "__main__":
    sys.exit(main())
