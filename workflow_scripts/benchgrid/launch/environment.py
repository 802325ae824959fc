"""A cell's environment variables and cores, worked out on the host that runs it."""

import os
import re
from pathlib import Path

from benchgrid.core.devices import ONE_TPU_HOST, usable_cores
from benchgrid.core.secrets import CARRIER, DIGEST, carriers, real_values
from benchgrid.core.spec import Spec
from benchgrid.core.variables import changes_a_cell

OTHER_DUMP = re.compile(r"--xla_dump_(to|hlo_module_re|max_hlo_modules)=\S*")
# Beside other cells, threads that spin make a step up to ten times slower. Huge pages fault in sooner.
WHEN_NOT_TIMED = {"OMP_WAIT_POLICY": "PASSIVE", "THP_MEM_ALLOC_ENABLE": "1"}
# By default glibc returns freed memory, or not, by each process's luck, and a step pays to fault it in again.
# The padding keeps the heaps of other threads.
KEEP_HEAP = {"MALLOC_TRIM_THRESHOLD_": str(2**40), "MALLOC_MMAP_MAX_": "0", "MALLOC_TOP_PAD_": str(2**26)}
# XLA allocates on other threads, whose heaps cannot keep a block of over 64 MB. So they share the main heap.
# That slows XLA's compiler, and so is left out where compile_s is taken.
ONE_HEAP = {"MALLOC_ARENA_MAX": "1"}


def cores_for(spec: Spec) -> list[int]:
    """From the affinity mask, which --cores leaves whole. The last ones: core 0 serves more interrupts."""
    return usable_cores()[-(spec.threads or 0) :]


def own_variables(
    spec: Spec, scratch: Path, unit: str | None, for_reference: bool = False, is_timed: bool = False
) -> dict[str, str]:
    """What we set for this process, the config's own variables last."""
    device, on_xla = spec.device_row, spec.backend.xla and not for_reference
    threads = str(len(cores_for(spec)))
    variables = {"PYTHONHASHSEED": "0", "TORCHINDUCTOR_CACHE_DIR": str(scratch / "inductor")}
    if spec.auto_env:
        variables |= {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads}
        if for_reference or not (spec.measure == "time" or spec.may_be_served):
            variables |= WHEN_NOT_TIMED
        elif spec.cell.device == "cpu":
            variables |= KEEP_HEAP | (ONE_HEAP if on_xla and is_timed else {})
        if spec.cell.device == "cpu" and spec.backend.compiles and not for_reference:
            variables["TORCH_WARM_POOL"] = "0"  # Triton's workers would import torch again, for nothing
        if on_xla:
            variables |= {"PJRT_DEVICE": device.pjrt, "PJRT_NPROC": threads}
    if on_xla and device.is_tpu and spec.measure == "time":  # XLA's CPU device cannot load what it has saved
        variables["XLA_PERSISTENT_CACHE_PATH"] = str(scratch / "xla")
    if for_reference and device.is_tpu:  # TorchTPU would load with torch, and open a chip that is not ours
        variables["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
    is_spmd = on_xla and spec.variant.parallel
    if is_spmd and spec.cell.device == "cpu":
        variables["CPU_NUM_DEVICES"] = str(spec.variant.devices)
    if is_spmd and device.is_tpu:
        variables |= ONE_TPU_HOST  # and all of its chips
    elif unit is not None and device.select:
        variables |= device.select(",".join(unit.split(",")[: spec.variant.devices]))
    variables |= spec.reference_variables if for_reference else spec.variables
    if on_xla:
        # The proof of precision reads this dump. XLA's own parser takes the quotes off.
        dump = f'--xla_dump_to="{scratch / "hlo"}" --xla_dump_hlo_as_text'
        variables["XLA_FLAGS"] = f"{dump} {OTHER_DUMP.sub('', variables.get('XLA_FLAGS', ''))}".strip()
    return variables


def inherited_variables() -> dict[str, str]:
    # Snakemake sets these from the rule's threads.
    also = ("GOTO_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "NUMEXPR_NUM_THREADS")
    return {
        name: value
        for name, value in os.environ.items()
        if not (changes_a_cell(name) or name in also or name.startswith(CARRIER))
    }


def secrets_of_arguments(spec: Spec) -> list[str]:
    return DIGEST.findall(str([spec.model.get("args"), spec.compile_arguments]))


def whole_environment(spec: Spec, own: dict[str, str]) -> dict[str, str]:
    """With the real values. The worker is told which are secrets, so that it cuts none in half."""
    real = real_values(own)
    return inherited_variables() | real | carriers([*DIGEST.findall(str(own)), *secrets_of_arguments(spec)])
