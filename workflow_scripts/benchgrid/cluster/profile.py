"""What a cluster's profile settles, and what each job asks for."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from benchgrid.core.devices import DEVICE_ALIASES, DEVICES, spans_hosts
from benchgrid.core.errors import UsageError, choose
from benchgrid.grid.config import Config

# A profile's `config` is replaced whole by --config, so these travel among its default resources.
DEVICE, TPU_TYPE, CPU_PARTITION = "benchgrid_device", "tpu_type", "cpu_partition"
PER_NODE, PER_CPU = "devices_per_node", "mem_mb_per_cpu"
USUAL_MEMORY_MB, SPARE_MINUTES = 8000, 10
# With `mpi` the plugin leaves it to us to start processes on the nodes.
FOR_NODES = ("nodes", "tasks", "tasks_per_gpu", "mpi")
PASSED_ON = ("slurm_partition", "gres", "gpu_model", "slurm_extra")


def is_tpu(device: str) -> bool:
    return device in DEVICES and DEVICES[device].is_tpu


class Needs(NamedTuple):
    memory_mb: int
    processes: int
    """How many the job may run, one after the other."""
    on_cpu: bool = False
    """Whatever the sweep's device."""
    devices: int = 1
    may_span_nodes: bool = False
    threads: int | None = None
    """The most that one of its cells has."""


@dataclass
class Site:
    defaults: Mapping[str, str]
    """The profile's default resources."""

    @property
    def is_cluster(self) -> bool:
        return DEVICE in self.defaults

    def number(self, name: str) -> int | None:
        text = self.defaults.get(name, "")
        return int(text) if text.isdigit() else None

    def settle(self, config: Config) -> None:
        """Nothing in the grid may depend on the login node."""
        if not self.is_cluster:
            return
        try:
            names = [*DEVICES, *config.define.devices]
            device = choose(self.defaults[DEVICE], names, "device", DEVICE_ALIASES)
        except ValueError as problem:
            raise UsageError(f"the profile: {DEVICE}: {problem}") from None
        if device == "tpu" and is_tpu(config.device):  # the same chips
            device = config.device
        if config.device not in ("auto", device):
            raise config.refuse(
                "device", f"this profile is for {device}. Leave it out, or use another profile."
            )
        if spans_hosts(self.defaults.get(TPU_TYPE, "")) or (self.number("nodes") or 1) > 1:
            fix = "Name a partition of single hosts, such as v6e-8 or v4-8, and leave `nodes` to benchgrid."
            raise UsageError(
                f"the profile: {self.defaults.get(TPU_TYPE, 'a job')} spans several hosts. {fix}"
            )
        config.device = device
        if not config.threads and (cpus := self.number("cpus_per_task")):
            config.threads = [cpus]

    def usual_memory_mb(self, config: Config) -> int:
        """What a job asks for unless its model needs more."""
        per_cpu = (config.most_threads or 1) * (self.number(PER_CPU) or 0)
        return max(self.number("mem_mb") or self.number("mem") or 0, per_cpu) or USUAL_MEMORY_MB

    def request(self, job: Needs, config: Config) -> dict[str, int | str | None]:
        """None takes back what the profile asks for by default."""
        if not self.is_cluster:
            return {"mem_mb": job.memory_mb}
        limit = config.memory_limit_mb and config.memory_limit_mb + 1000
        threads = job.threads or config.most_threads
        cpus, per_cpu = threads or 1, self.number(PER_CPU)
        memory_mb = max(job.memory_mb, limit or self.usual_memory_mb(config))
        minutes = math.ceil(job.processes * config.timeout / 60) + SPARE_MINUTES
        asked: dict[str, int | str | None] = {
            "mem_mb": memory_mb,
            PER_CPU: per_cpu and math.ceil(memory_mb / cpus),  # the plugin then asks for this alone
            "runtime": min(minutes, self.number("runtime") or minutes),
            "cpus_per_task": threads,
        }
        asked |= {name: self.defaults.get(name) for name in PASSED_ON}
        asked["gpu"] = self.number("gpu")
        if job.on_cpu and config.device != "cpu":
            asked |= dict.fromkeys(["gres", "gpu", "gpu_model"])
            asked["slurm_partition"] = self.defaults.get(CPU_PARTITION)
        elif is_tpu(config.device):
            # Slurm does not say which of a host's chips are a job's.
            asked["slurm_extra"] = f"{asked['slurm_extra'] or ''} --exclusive".strip()
        return dict.fromkeys(FOR_NODES) | asked | (self._for_devices(job, asked) if job.devices > 1 else {})

    def _for_devices(self, job: Needs, asked: Mapping[str, int | str | None]) -> dict[str, int | str | None]:
        """The fewest nodes that share them equally."""
        most = (job.may_span_nodes and self.number(PER_NODE)) or job.devices
        each = max(size for size in range(1, most + 1) if job.devices % size == 0)
        more: dict[str, int | str | None] = {}
        if asked["gpu"] or asked["gres"]:
            # --gres counts for each node, and --gpus for the job.
            kind = re.sub(r":\d+$", "", str(asked["gres"] or f"gpu:{asked['gpu_model'] or ''}".rstrip(":")))
            more = {"gres": f"{kind}:{each}", "gpu": None, "gpu_model": None}
        if (nodes := job.devices // each) > 1:
            more |= {"nodes": nodes, "tasks": nodes, "tasks_per_gpu": 0, "mpi": "srun"}
        return more

    @property
    def resource_names(self) -> list[str]:
        on_a_cluster = ["runtime", "cpus_per_task", "gpu", PER_CPU, *PASSED_ON, *FOR_NODES]
        return ["mem_mb", *on_a_cluster] if self.is_cluster else ["mem_mb"]
