"""Our side of CUDA, with the CPU posing as a GPU. Inductor's config and transformers are the real ones."""

from types import SimpleNamespace

import pytest
import torch
from torch._inductor import config, cudagraph_trees

from benchgrid.worker.backends.base import backend_class
from benchgrid.worker.checks.step_counts import counts_of_events
from benchgrid.worker.checks.work import IN_INDUCTOR
from benchgrid.worker.devices import MB, Cuda, Device
from benchgrid.worker.internals import inductor
from benchgrid.worker.internals.profiler import Event
from benchgrid.worker.models.build import build_model
from benchgrid.worker.models.built import Built
from benchgrid.worker.timing.calls import ClockedCalls
from benchgrid.worker.timing.device_clock import device_step_ms
from benchgrid.worker.timing.peak_memory import PeakMemory
from benchgrid.worker.workloads.choice import workload_for

GPT = {
    "transformers": "GPT2LMHeadModel",
    "args": {"n_layer": 1, "n_head": 2, "n_embd": 16, "vocab_size": 32},
    "sequence_length": 6,
    "new_tokens": 4,
}
PARTITIONED = """
triton_poi_0 = async_compile.triton("triton_poi_0", "...")

def partition_0(args):
    extern_kernels.mm(arg0, arg1, out=buf0)
    triton_poi_0.run(buf0, 64, stream=stream0)
    buf1 = torch.ops.aten._scaled_dot_product_flash_attention.default(buf0, buf0, buf0)

class Runner:
    def call(self, args):
        (buf1,) = self.partitions[0](partition0_args)
"""


@pytest.fixture
def gpu(monkeypatch):
    """What the fake has seen. Its clock and its allocator are the test's to set."""
    state = SimpleNamespace(marks=0, now_ms=0.0, in_use=0, peak=0, calls=[])

    class Clock:
        def __init__(self, enable_timing):
            assert enable_timing

        def record(self):
            self.ms = state.now_ms

        def elapsed_time(self, end):
            return end.ms - self.ms

    fakes = {
        "synchronize": lambda: state.calls.append("wait"),
        "get_device_properties": lambda device: SimpleNamespace(L2_cache_size=MB),
        "max_memory_allocated": lambda: state.peak,
        "reset_peak_memory_stats": lambda: setattr(state, "peak", state.in_use),
        "Event": Clock,
    }
    for name, fake in fakes.items():
        monkeypatch.setattr(torch.cuda, name, fake)
    monkeypatch.setattr(
        torch.compiler, "cudagraph_mark_step_begin", lambda: setattr(state, "marks", state.marks + 1)
    )
    manager = cudagraph_trees.CUDAGraphTreeManager
    assert callable(manager.record_function)
    monkeypatch.setattr(manager, "record_function", lambda mb: setattr(state, "peak", mb * MB))
    with monkeypatch.context() as briefly:
        briefly.setattr(torch.cuda, "is_available", lambda: True)
        briefly.setattr(torch.cuda, "current_device", lambda: 0)
        state.device = Cuda()
    state.device.handle = torch.device("cpu")
    with torch.enable_grad():  # a workload turns them off
        yield state


def workload_of(spec, device, built=None):
    return workload_for(spec, built or build_model(spec), spec.precision_row, device)


@pytest.mark.parametrize(
    ("backend", "variant", "configured", "expected"),
    [
        ("inductor", {"mode": "reduce-overhead"}, False, True),
        ("inductor", {"mode": "max-autotune"}, False, True),
        ("inductor", {"mode": "max-autotune-no-cudagraphs"}, False, False),
        ("inductor", {"options": {"triton.cudagraphs": True}}, False, True),
        ("inductor", {"options": {"triton.cudagraphs": False}}, True, False),
        ("inductor", {}, True, True),
        ("cudagraphs", {}, False, True),
        ("aot_eager", {}, True, False),
    ],
)
def test_every_way_to_ask_for_cuda_graphs_is_known(
    project, gpu, monkeypatch, backend, variant, configured, expected
):
    monkeypatch.setattr(inductor, "remember_instruction_sets", lambda: None)
    grid = {"backends": backend, "variants": "own", "define": {"variants": {"own": variant}}}
    spec = project.suite("linear").plan(**grid).cells[0].spec
    gpu.device.handle = torch.device("cuda")
    with config.patch({"triton.cudagraphs": configured}):  # as TORCHINDUCTOR_CUDAGRAPHS does
        backend_class(spec)(spec, project.folder).set_up(gpu.device)
    assert gpu.device.replays_graphs == expected


def test_each_of_several_batches_is_a_replay_of_its_own_whose_result_is_kept(project, gpu):
    batches, output, marks = [torch.full((2,), float(n)) for n in range(3)], torch.empty(2), []

    def replay(batch):
        marks.append(gpu.marks)
        return {"scores": output.copy_(batch)}

    spec = project.suite("linear").plan().cells[0].spec
    workload = workload_of(spec, gpu.device, Built(torch.nn.Identity(), batches))
    gpu.device.expect_cuda_graphs()
    workload.compile(lambda module: replay)
    for results in (workload.step(), ClockedCalls(workload).step(keeps_results=True)):
        assert [int(each["scores"][0]) for each in results] == [0, 1, 2]
    assert marks == [1, 2, 3, 4, 5, 6]


def test_a_decoder_reads_its_prompt_in_eager_and_keeps_its_cache(project, gpu):
    spec, calls = project.suite(entries={"gpt": GPT}).plan().cells[0].spec, []
    eager, replayed = workload_of(spec, Device()), workload_of(spec, gpu.device)

    def compiled(forward):
        def call(*args, **kwargs):
            cache = kwargs.get("cache") or kwargs["past_key_values"]
            calls.append((kwargs["input_ids"].shape[1], cache.layers[0].keys))
            return forward(*args, **kwargs)

        return call

    gpu.device.expect_cuda_graphs()
    replayed.compile(compiled)
    for _ in range(2):
        torch.testing.assert_close(replayed.step(), eager.step())
        for each in (eager, replayed):
            each.batches[0].inputs["input_ids"].add_(1).remainder_(32)
    assert [tokens for tokens, _ in calls] == [1] * 6
    assert len({id(keys) for _, keys in calls}) == 1


def test_token_0_of_a_prompt_is_no_padding(project, gpu):
    workload = workload_of(project.suite(entries={"gpt": GPT}).plan().cells[0].spec, Device())
    prompt = workload.batches[0].inputs["input_ids"]
    prompt[:, 2] = 0
    torch.testing.assert_close(workload.step()[0], workload.module(prompt).logits[:, -1])


def test_the_peak_is_that_of_recording_without_autotunings_buffer_or_ours(gpu):
    gpu.device.expect_cuda_graphs()
    gpu.in_use, gpu.peak = 10 * MB, 300 * MB
    cudagraph_trees.CUDAGraphTreeManager.record_function(40)
    gpu.device.reset_peak_memory()
    assert PeakMemory(gpu.device).mb == 40
    gpu.device.empty_cache()
    gpu.peak = 52 * MB
    assert (PeakMemory(gpu.device).mb, gpu.calls) == (50, ["wait"])


def test_kernels_in_partitions_are_counted_though_a_replay_dispatches_none():
    names = {f"{IN_INDUCTOR} abc ##": (0, 9), "aten::_foreach_copy_": (1, 2), "aten::argmax": (10, 11)}
    events = [Event(name, *span, [], [], []) for name, span in names.items()]
    assert counts_of_events(events, None, [PARTITIONED], replays=True).kernels_per_step == 4


def test_a_step_is_also_timed_by_the_devices_clock(project, gpu):
    def takes(batch):
        gpu.now_ms += float(batch)

    spec = project.suite("linear").plan().cells[0].spec
    for device, expected in ((gpu.device, 2), (Device(), None)):
        workload = workload_of(
            spec, device, Built(torch.nn.Identity(), [torch.tensor(1.0), torch.tensor(3.0)])
        )
        workload.compile(lambda module: takes)
        upkeep = SimpleNamespace(state=SimpleNamespace(workload=workload), before_step=lambda: None)
        assert device_step_ms(upkeep) == expected
