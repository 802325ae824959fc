"""The profile that `profile` asks for, taken in steps of its own that are never timed."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch

from benchgrid.worker.timing.upkeep import Upkeep

TOP = 15


def most_costly(rows: list[Any], microseconds: str, steps: int) -> list[dict[str, Any]]:
    ranked = sorted(rows, key=lambda row: -getattr(row, microseconds))[:TOP]
    return [
        {
            "name": row.key,
            "calls_per_step": row.count / steps,
            "ms_per_step": getattr(row, microseconds) / steps / 1e3,
        }
        for row in ranked
        if getattr(row, microseconds) > 0
    ]


def profile(upkeep: Upkeep, step_s: float, folder: Path) -> dict[str, Any]:
    workload, backend = upkeep.state.workload, upkeep.backend
    # Putting the state back between steps would be in the profile.
    steps = 5 if step_s < 1 and not (upkeep.state.recurring or upkeep.diverges) else 1
    upkeep.before_step()
    on_cuda = workload.device.handle.type == "cuda"
    kinds = torch.profiler.ProfilerActivity
    activities = [kinds.CPU, kinds.CUDA] if on_cuda else [kinds.CPU]
    before = backend.running_totals()
    with torch.profiler.profile(activities=activities) as profiler:
        for _ in range(steps):
            with torch.profiler.record_function("step"):
                workload.step()
    profiler.export_chrome_trace(str(folder / "trace.json"))
    rows = profiler.key_averages()
    on_host = [row for row in rows if row.device_type == torch.autograd.DeviceType.CPU]
    kernels = [row for row in rows if row not in on_host and row.key != "step"]
    totals = {"cpu": sum(row.self_cpu_time_total for row in on_host) / 1e6}
    if on_cuda:
        totals["device"] = sum(row.self_device_time_total for row in kernels) / 1e6
    if "xla_execute_ms" in before:
        totals["device"] = (backend.running_totals()["xla_execute_ms"] - before["xla_execute_ms"]) / 1e3
    backend.write_profile(workload, steps, folder)
    metrics = {f"{side}_total_s": seconds for side, seconds in totals.items()}
    metrics |= {f"{side}_per_step_s": seconds / steps for side, seconds in totals.items()}
    return {
        "steps": steps,
        "metrics": metrics,
        "top_operators": most_costly(
            [row for row in on_host if row.key != "step"], "self_cpu_time_total", steps
        ),
        "top_kernels": most_costly(kernels, "self_device_time_total", steps),
    }
