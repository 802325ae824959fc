"""Made-up runs of the four kinds that a report must get right. Each gives the run and its baseline."""

import shutil

from benchgrid.analysis.history import add_to_history
from benchgrid.analysis.results import collect
from benchgrid.baselines.locate import Location

MODELS = ("resnet18", "hf_DistilBert", "timm_vision_transformer")
PROVEN = {"proofs": {"backend": {"holds": True, "seen": "its kernels ran"}}}
UNPROVEN = {"proofs": {"precision": {"holds": None, "seen": "an opaque kernel"}}}
BACKENDS = "eager,inductor,aot_eager"


def suite_of(project, *more):
    return project.suite(entries=dict.fromkeys([*MODELS, *more], "models.py:linear"))


def timed(cell, leads, host=1, **fields):
    """`leads` are by backend, for each of MODELS."""
    size = MODELS.index(cell.model) if cell.model in MODELS else 0
    lead = leads[cell.backend][size] if cell.backend in leads else 1
    ms = host * (12.3, 45.6, 1234)[size] / lead
    metrics = {"peak_mem_mb": 400 + 333 * size + 7 * len(cell.backend), "step_ms_mean": 1.1 * ms}
    metrics |= {"compile_s": 1.7 + 3 * size + len(cell.backend)} if cell.backend in leads else {}
    return {"ms": ms, "turns": lead, "metrics": metrics, **PROVEN, **fields}


def passing(project, **config):
    """At fp32, eager lies between two backends that tie."""
    leads = {
        "fp32": {"inductor": (1.14, 0.98, 0.97), "aot_eager": (0.82, 0.79, 1.52)},
        "bf16": {"inductor": (1.25, 1.07, 2.4), "aot_eager": (0.51, 0.12, 0.31)},
    }

    def outcome(cell):
        spread = 15 + len(cell.model)
        notes = [f"noisy: its steps spread by {spread}%"] if cell.backend != "eager" else []
        return timed(cell, leads[cell.precision], notes=notes)

    return suite_of(project).made_up_run(outcome, backends=BACKENDS, precisions="fp32,bf16", **config), None


def failing(project, **config):
    leads = {"inductor": (5, 0.5, 1.01), "aot_eager": (1.1, 0.9, 1)}
    faults = {
        ("wrong", "inductor"): {"accuracy": "fail"},
        ("dies", "inductor"): {"status": "crash", "reason": "killed by SIGSEGV in " + "libtorch_cpu." * 9},
        ("dies", "aot_eager"): {"status": "error", "reason": "RuntimeError: no kernel for this input"},
        ("resnet18", "aot_eager"): UNPROVEN,
        ("hf_DistilBert", "aot_eager"): {"turns": "busy"},
    }
    project.suite(
        entries=dict.fromkeys([*MODELS, "wrong", "dies"], "models.py:linear"),
        skip=[{"model": "wrong", "backend": "aot_eager", "reason": "a rule"}],
    )
    run = project.made_up_run(
        lambda cell: timed(cell, leads, **faults.get((cell.model, cell.backend), {})),
        backends=BACKENDS,
        **config,
    )
    return run, None


def regressed(project, **config):
    """On the last nights Inductor is slower for one model. On the very last, so is the whole host.

    Another model then gains a graph break, and is faster over eager while its milliseconds grow.
    """
    suite_of(project, "flaky_net")
    config |= {"backends": BACKENDS, "history": "history", "gate": "status,accuracy,graph_breaks,step_ms"}
    for night in range(1, 7):
        is_last = night == 6
        leads = {"inductor": (2 if night > 4 else 4, 3.3 if is_last else 3, 5), "aot_eager": (1.1, 0.9, 1)}

        def outcome(cell, night=night, is_last=is_last, leads=leads):
            if (cell.model, cell.backend) == ("flaky_net", "aot_eager"):
                return {"status": "error", "reason": "it never compiles"}
            breaks = [7] if is_last and (cell.model, cell.backend) == ("hf_DistilBert", "inductor") else []
            versions = {"torch": "2.9.0" if night > 4 else "2.8.0"}
            return timed(cell, leads, 1.64 if is_last else 1, breaks=breaks, versions=versions)

        shutil.rmtree(project.run, ignore_errors=True)
        run = project.made_up_run(outcome, label=f"night {night}", **config)
        if night == 4:
            shutil.copytree(run.root, project.folder / "before")
        if not is_last:
            add_to_history(run, collect(run), project.folder / "history")
    return run, Location(project.folder / "before")


def compared(project, **config):
    """Eager in each variant is its own control."""
    slower = dict(zip(MODELS, (1.24, 1, 0.9), strict=True))

    def outcome(cell):
        return timed(cell, {}, slower[cell.model] if cell.variant != "base" else 1) | {"turns": None}

    return suite_of(project).made_up_run(outcome, compare="base,channels_last", **config), None


KINDS = {each.__name__: each for each in (passing, failing, regressed, compared)}
