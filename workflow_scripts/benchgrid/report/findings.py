"""What `benchgrid explain` found, as lines to paste into a bug report."""

from collections.abc import Iterator
from itertools import groupby

from benchgrid.core.findings import GRADIENT, OUTPUT, RAISES, STEP, WRITE, WRONG, Culprit, Departure, Findings
from benchgrid.core.text import and_more, count, one_line, visible
from benchgrid.report.terminal import aligned

MOST_SITES, MOST_SETTINGS, MOST_MODULES, MOST_TIMES = 12, 30, 3, 6


def module_named(name: str) -> str:
    return {"": "the model", STEP: "the step outside the model"}.get(name, name)


def listed(modules: list[str]) -> str:
    return ", ".join(map(module_named, modules[:MOST_MODULES])) + and_more(len(modules) - MOST_MODULES)


def place_of(culprit: Culprit) -> str:
    if not culprit.operator:
        return module_named(culprit.module) + (f" ({culprit.source})" if culprit.source else "")
    where = f" in {culprit.module}" if culprit.module else ""
    if culprit.source:
        where += f" ({culprit.source})"
    calls = f", {culprit.uses} calls," if culprit.uses > 1 and where else ""
    return culprit.operator + calls + where


def with_interval(milliseconds: list[float]) -> str:
    return "{:.3g} ms ({:.3g} to {:.3g})".format(*milliseconds)


def table(rows: list[list[str]]) -> list[str]:
    return [f"  {line}" for line in aligned(rows)] if rows[1:] else []


def what_departs(found: Departure) -> str:
    if found.kind == WRITE:
        return f"writes to the step's {found.tensor}, which the other side leaves alone"
    how = found.how or f"is off by {found.error:.2g} of its size, where {found.allowed:.2g} is allowed"
    if found.kind == RAISES:
        return f"raises {found.how}"
    if found.kind == GRADIENT:
        gradient = f"that of {found.tensor} {how}"
        return f"is the module nearest the loss whose gradient departs: {gradient}"
    if found.kind != OUTPUT:
        return f"leaves another state: {found.tensor} {how}"
    if found.input_of is not None:
        receiver = module_named(found.input_of)
        return f"departs first, in its own code: what it hands to {receiver} {how}"
    return f"departs first: its output{found.tensor} {how}"


def departure_lines(findings: Findings) -> Iterator[str]:
    if not (found := findings.departure):
        if findings.compared_modules is not None and findings.finished:
            yield "No module departs: in eager, its results agree with the other side's."
        return
    inputs = f", {found.inputs}" if found.inputs else ""
    yield f"{place_of(Culprit('', found.module, found.source))} {what_departs(found)}{inputs}."
    if found.own_name != found.module:
        yield f"  In this cell, that is in {module_named(found.own_name)}."
    if found.kind == GRADIENT:
        yield "  The outputs agree, so the fault is in the backward pass, there or on its way from the loss."
    if found.kind == OUTPUT and not findings.compared_modules:
        yield "  No module inside the model could be compared: none has a counterpart that is called alike."
        return
    if found.agreeing:
        yield f"  It is computed from outputs that agree: {listed(found.agreeing)}."
    if found.uncompared:
        yield f"  On the way, and with no counterpart that is called alike: {listed(found.uncompared)}."
    if found.folded_into:
        yield (
            f"  Its weights have changed, and so have those of {listed(found.folded_into)}, whose output "
            "still differs. If that is a fold, look there too."
        )
    if found.made_good:
        yield f"  Earlier departures that are made good, or never used: {listed(found.made_good)}."


def module_lines(findings: Findings) -> Iterator[str]:
    if findings.modules is None:
        return
    how = " in eager" if findings.modules_in_eager else ""
    if not findings.modules:
        yield f"No module's own time{how} is proven to differ."
    largest = sorted(findings.modules, key=lambda each: -abs(each.lost_ms[0]))[:MOST_TIMES]
    rows = []
    for each in filter(largest.__contains__, findings.modules):
        value, *ends = map(abs, each.lost_ms)
        rows.append(
            [
                place_of(Culprit("", each.module, each.source))
                + (f", {each.uses} layers" if each.uses > 1 else ""),
                *(f"{ms:.3g} ms" for ms in each.own_ms),
                f"{'loses' if each.lost_ms[0] > 0 else 'wins'} {with_interval([value, *sorted(ends)])}",
            ]
        )
    yield from table([[f"own time{how}", "this cell", "the other side", ""], *rows])
    if others := len(findings.modules) - len(largest):
        yield f"  and {others} more"


def fault_lines(findings: Findings) -> Iterator[str]:
    together = groupby(findings.culprits, lambda each: each.fault)
    for fault, (_, (last, *others)) in zip(findings.faults, together, strict=False):
        yield f"{place_of(last)} {fault.what}."
        yield from (f"  Only after {place_of(each)}." for each in others)
        if modules := list(dict.fromkeys(fault.also_in)):
            yield f"  Also in {listed(modules)}."
        if fault.repro:
            yield f"  To reproduce: python {fault.repro}"
    if some := findings.narrowest:
        span = f"{count(len(some), 'operator')}, from {place_of(some[0])} to {place_of(some[-1])}"
        yield (
            f"No single culprit: it takes {span}."
            if findings.finished
            else f"The narrowest range so far: {span}."
        )
    elif findings.finished and not findings.faults and findings.trials:
        how = "is beyond its allowance" if findings.matter == WRONG else "fails in that way"
        yield f"No culprit: no part of its graphs {how} when it runs apart from the model."
    rows = [
        [row["module"], row["operator"], f"{row['error']:.2g}", f"{row['allowed']:.2g}"]
        for row in findings.growth
    ]
    yield from table([["the error after", "", "is", "of an allowed"], *rows])


def slowness_lines(findings: Findings) -> Iterator[str]:
    if not (findings.step_ms and findings.gap_ms):
        return
    ours, theirs = findings.step_ms
    yield f"Its step takes {ours:.3g} ms, against {theirs:.3g} ms: a gap of {with_interval(findings.gap_ms)}."
    yield from module_lines(findings)
    if findings.matter == "none":
        yield "It is not proven slower, and nothing is accused."
        return
    lost = [(place_of(each), each.lost_ms) for each in findings.losses if each.lost_ms]
    if findings.between_ms:
        lost.append(("between kernels: guards, graph breaks, Python", findings.between_ms))
    if any(each.share_of_gap is None for each in findings.losses):
        yield "The step is not proven slower, but its operators are: it wins the time back between them."
        yield from table([["where", "loses"], *([where, with_interval(ms)] for where, ms in lost)])
        return
    rows = [[where, with_interval(ms), f"{ms[0] / findings.gap_ms[0]:.0%}"] for where, ms in lost]
    yield from table([["where", "loses", "of the gap"], *rows])
    if findings.losses:
        explained = sum(each.share_of_gap or 0 for each in findings.losses)
        yield f"These operators explain {explained:.0%} of the gap."
    if findings.between_ms and findings.finished and not findings.culprits:
        yield "No culprit: no operator is proven to lose much, and far more in a call than the others do."


def site_lines(findings: Findings) -> list[str]:
    rows = [
        [
            each["kind"],
            str(each.get("per_step", "")),
            each["source"],
            each.get("module", ""),
            one_line(each["what"], 90),
        ]
        for each in findings.sites[:MOST_SITES]
    ]
    more = [f"  and {len(findings.sites) - MOST_SITES} more"] if len(findings.sites) > MOST_SITES else []
    return [*table([["", "per step", "source", "module", "what"], *rows]), *more]


def comparison_lines(findings: Findings) -> Iterator[str]:
    sides = ["this cell", "the other side"]
    phases = [
        [name, *("-" if s is None else f"{s:.2f}" for s in both)] for name, both in findings.compile_s.items()
    ]
    yield from table([["seconds of compiling; phases nest", *sides], *phases])
    settings = [[name, *(one_line(value, 60) for value in both)] for name, both in findings.settings.items()]
    yield from table([["settings that differ", *sides], *settings[:MOST_SETTINGS]])
    if len(settings) > MOST_SETTINGS:
        yield f"  and {len(settings) - MOST_SETTINGS} more"
    if found := findings.graphs_differ:
        yield f"The graphs first differ in line {found['line']} of graph {found['graph']}:"
        yield from table(
            [[side, one_line(text, 200)] for side, text in zip(sides, found["sides"], strict=True)]
        )


def findings_text(findings: Findings) -> str:
    versions = [
        f"{name} {findings.versions[name]}" for name in ("torch", "torch_xla") if name in findings.versions
    ]
    heading = findings.cell + (f", against {findings.against}" if findings.against else "")
    lines = [
        "; ".join(filter(None, [heading, ", ".join(versions), findings.hardware])),
        *departure_lines(findings),
        *(slowness_lines if findings.gap_ms or findings.matter == "none" else fault_lines)(findings),
        *site_lines(findings),
        *comparison_lines(findings),
        *(f"Note: {note}." for note in findings.notes),
    ]
    if not findings.finished:
        lines.append(
            f"The budget ended the search after {findings.seconds:.0f} s. Raise --budget to finish it."
        )
    elif not lines[1:]:
        lines.append("Nothing is the matter with it. To compare it with something, add --against.")
    return visible("\n".join(lines))
