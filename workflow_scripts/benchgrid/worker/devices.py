"""What differs between devices: waiting, memory, fp32 arithmetic, and saying where we are."""

from __future__ import annotations

import contextlib
import re
import resource
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from benchgrid.core.devices import DEVICES, tpu_name
from benchgrid.core.host import cpu_name, memory_mb, read_system_file
from benchgrid.core.spec import Spec
from benchgrid.worker.gc_pause import gc_paused
from benchgrid.worker.internals import inductor, xla
from benchgrid.worker.internals.profiler import IN_OUR_COPY
from benchgrid.worker.loading import import_source, own_class
from benchgrid.worker.models.inputs import map_inputs
from benchgrid.worker.trees import tensors_in

MB = 2**20


def resident_peak_mb() -> float:
    if found := re.search(r"VmHWM:\s*(\d+)", read_system_file("/proc/self/status")):
        return int(found[1]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (MB if sys.platform == "darwin" else 1024)


class Device:
    """The CPU, and the base of the others."""

    handle = torch.device("cpu")
    replays_graphs = False
    """Whether steps run as CUDA graphs, whose results the next call overwrites."""
    recorded_mb = 0.0
    """The peak while those were recorded."""

    def __init__(self, spec: Spec | None = None) -> None:
        """It has no spec where it runs eager for a reference."""

    def expect_cuda_graphs(self) -> None:
        """Before anything is compiled, if the backend will record them where it can."""

    def begin_step(self) -> None:
        """Before each call of the model whose predecessor's results are no longer needed."""

    def kept(self, result: Any) -> Any:
        """A call's result, in memory that later calls leave alone."""
        if not self.replays_graphs:
            return result
        with torch.profiler.record_function(IN_OUR_COPY):
            return map_inputs(torch.clone, result)

    def empty_cache(self) -> None:
        """So that a step reads its inputs from the device's memory, although they were just written."""

    def own_ms(self, call: Callable[[], Any]) -> float | None:
        """Of a call, by the device's clock. With no such clock the call is not made."""
        return None

    def end_micro_batch(self) -> None:
        pass

    def finish_step(self) -> None:
        pass

    def is_idle(self, result: Any) -> bool | None:
        return True

    def use_arithmetic(self, precision: str) -> None:
        """Makes fp32 mean fp32. `native` never gets here."""

    def kind(self) -> str:
        """What we are really on, as the config names devices."""
        return self.handle.type

    def name(self) -> str:
        return cpu_name()

    def memory_mb(self) -> float:
        return memory_mb()

    def reset_peak_memory(self) -> None:
        with contextlib.suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")

    def peak_memory_mb(self) -> float | None:
        return resident_peak_mb()


class Cuda(Device):
    def __init__(self, spec: Spec | None = None) -> None:
        if not torch.cuda.is_available():
            raise RuntimeError(f"torch {torch.__version__} finds no CUDA device on this host")
        if torch.version.hip:
            raise RuntimeError(f"torch {torch.__version__} is for ROCm, which is not supported as cuda")
        self.handle = torch.device("cuda", torch.cuda.current_device())
        self._filler: torch.Tensor | None = None

    def expect_cuda_graphs(self) -> None:
        self.replays_graphs = True
        inductor.around_recording(self._recording)

    @contextlib.contextmanager
    def _recording(self) -> Iterator[None]:
        """A replay allocates nothing, so its memory shows only now. Autotuning is over by now."""
        self.reset_peak_memory()
        yield
        self.recorded_mb = max(self.recorded_mb, self.peak_memory_mb())

    def begin_step(self) -> None:
        if self.replays_graphs:
            torch.compiler.cudagraph_mark_step_begin()

    def finish_step(self) -> None:
        torch.cuda.synchronize()

    def _fill_the_cache(self) -> None:
        if self._filler is None:
            size = 2 * torch.cuda.get_device_properties(self.handle).L2_cache_size
            self._filler = torch.empty(size, dtype=torch.uint8, device=self.handle)
        self._filler.zero_()

    def empty_cache(self) -> None:
        self._fill_the_cache()
        self.finish_step()

    def own_ms(self, call: Callable[[], Any]) -> float | None:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self._fill_the_cache()  # not waited for, so the first kernels are launched meanwhile
        start.record()
        call()
        end.record()
        self.finish_step()
        return start.elapsed_time(end)

    def is_idle(self, result: Any) -> bool | None:
        return torch.cuda.current_stream().query()

    def use_arithmetic(self, precision: str) -> None:
        # The old switches alone: Inductor reads them, and raises if the new ones disagree.
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "tf32"

    def name(self) -> str:
        return torch.cuda.get_device_name(self.handle)

    def memory_mb(self) -> float:
        return torch.cuda.get_device_properties(self.handle).total_memory / MB

    def reset_peak_memory(self) -> None:
        torch.cuda.reset_peak_memory_stats()

    def peak_memory_mb(self) -> float:
        ours = 0 if self._filler is None else self._filler.numel()
        return (torch.cuda.max_memory_allocated() - ours) / MB


class Xla(Device):
    def __init__(self, spec: Spec) -> None:
        with gc_paused():
            self._torch_xla = xla.load()
        self._is_spmd = bool(spec.variant.parallel)
        if self._is_spmd:
            self._torch_xla.runtime.use_spmd()
        self._model = self._torch_xla.core.xla_model
        self.handle = self._torch_xla.device()

    def end_micro_batch(self) -> None:
        """As a loader for XLA does. In one graph, the compiler would compute equal micro-batches once."""
        self._torch_xla.sync()

    def finish_step(self) -> None:
        # sync(wait=True) waits for the launch, not for the device.
        self._torch_xla.sync()
        self._model.wait_device_ops()

    def is_idle(self, result: Any) -> bool | None:
        return xla.is_computed([tensor for tensor in tensors_in(result) if tensor.device.type == "xla"])

    def use_arithmetic(self, precision: str) -> None:
        if self.kind() != "cpu":
            xla.set_matmul_precision({"fp32": "highest", "tf32": "high"}.get(precision))

    def kind(self) -> str:
        return xla.real_devices()[0].split(":")[0].lower()

    def name(self) -> str:
        """Under SPMD, torch_xla has only a virtual device, and raises if asked for its kind or memory."""
        if self.kind() in ("cpu", "tpu"):
            return cpu_name() if self.kind() == "cpu" else tpu_name()
        return self.kind().upper() if self._is_spmd else self._model.xla_device_kind()

    def peak_memory_mb(self) -> float | None:
        if self.kind() == "cpu":
            return super().peak_memory_mb()
        return None if self._is_spmd else xla.peak_memory_mb()


class Accelerator(Device):
    """Any other device, through torch.accelerator."""

    def __init__(self, spec: Spec) -> None:
        self._named, self._api, torch_type = spec.cell.device, torch.accelerator, spec.device_row.torch_type
        found = self._api.current_accelerator()
        if found is None or found.type != torch_type or not self._api.is_available():
            there = (
                f"its accelerator is {found}" if found and found.type != torch_type else "none is available"
            )
            raise RuntimeError(
                f"torch {torch.__version__} finds no {torch_type} device on this host: {there}"
            )
        self.handle = torch.device(torch_type)

    def finish_step(self) -> None:
        self._api.synchronize()

    def is_idle(self, result: Any) -> bool | None:
        with contextlib.suppress(Exception):
            return self._api.current_stream().query()
        return None

    def use_arithmetic(self, precision: str) -> None:
        if precision == "fp32":
            torch.set_float32_matmul_precision("highest")  # TorchTPU makes this its own switch

    def kind(self) -> str:
        return self._named

    def name(self) -> str:
        with contextlib.suppress(Exception):
            return torch.get_device_module(self.handle).get_device_name()
        return self.handle.type

    def reset_peak_memory(self) -> None:
        with contextlib.suppress(Exception):  # a device need not keep statistics
            self._api.reset_peak_memory_stats()

    def peak_memory_mb(self) -> float | None:
        with contextlib.suppress(Exception):
            return self._api.max_memory_allocated() / MB or None
        return None


def device_of(spec: Spec) -> Device:
    row = spec.device_row
    if row.module:
        import_source(row.module, spec.directory)
    return (Xla if spec.backend.xla else own_class(row.code))(spec)


def open_device(name: str) -> Device:
    """For a reference."""
    return own_class(DEVICES[name].code)()
