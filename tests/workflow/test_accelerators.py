"""These run where the hardware is."""

import pynvml
import pytest

from benchgrid.core.devices import visible_tpu_chips
from benchgrid.core.gpus import visible_gpus
from projects import HAS_XLA

needs_gpu = pytest.mark.skipif(not visible_gpus(), reason="this host has no GPU")
needs_tpu = pytest.mark.skipif(not (visible_tpu_chips() and HAS_XLA), reason="this host has no TPU")


def outcomes(project):
    return {
        key: (r["status"], r["accuracy"], r["dtype_seen"])
        for key, r in project.results("backend", "precision").items()
    }


@needs_gpu
@pytest.mark.parametrize("mode", ["eval", "train"])
def test_cuda_cells_are_proven_at_each_precision(project, mode):
    seen = {"fp32": "fp32", "fp16": "fp16"}
    if pynvml.nvmlDeviceGetCudaComputeCapability(pynvml.nvmlDeviceGetHandleByUUID(visible_gpus()[0]))[0] >= 8:
        seen |= {"tf32": "tf32", "bf16": "bf16", "amp": "bf16"}
    grid = {"backends": "eager,inductor", "precisions": list(seen), "modes": mode}
    project.suite("varied").snakemake("--cores", "3", device="cuda", cells_per_device=3, **grid)
    assert outcomes(project) == {(b, p): ("ok", "pass", seen[p]) for b in ("eager", "inductor") for p in seen}
    assert 0 < float(project.results()["varied"]["peak_mem_mb"]) < 200


@needs_gpu
def test_the_order_of_a_gpus_sums_is_not_taken_for_randomness(project):
    entries = {"resnet18": {"torchvision": "resnet18", "batch_size": 16}}
    project.suite(entries=entries).snakemake(device="cuda", modes="train", measure="accuracy")
    assert project.results()["resnet18"]["accuracy"] == "pass"


@needs_gpu
def test_cuda_graphs_are_recorded(project):
    assert (
        project.suite("linear")
        .snakemake(device="cuda", backends="inductor", variants="cudagraphs")
        .returncode
        == 0
    )
    assert project.record(project.results()["linear"])["proofs"]["variant"]["holds"]


@needs_gpu
def test_running_out_of_gpu_memory_is_oom(project):
    project.suite("allocates_on_its_device").snakemake(device="cuda", measure="counts")
    assert project.results()["allocates_on_its_device"]["status"] == "oom"


@needs_tpu
def test_tpu_cells_are_proven_at_each_precision(project):
    project.suite("varied").snakemake(device="tpu", backends="lazy,openxla", precisions="fp32,bf16")
    assert outcomes(project) == {
        (b, p): ("ok", "pass", p) for b in ("lazy", "openxla") for p in ("fp32", "bf16")
    }
