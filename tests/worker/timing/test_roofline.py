from types import SimpleNamespace

import pytest
import torch
from torch import nn

from benchgrid.worker.devices import Device
from benchgrid.worker.timing import roofline
from benchgrid.worker.timing.usage import Usage


@pytest.fixture
def probes(tmp_path, monkeypatch):
    """A device of 1 GFLOP/s and 1 MB/s, whose probes take a second, and wait for `waited_ms` of it."""
    probes = SimpleNamespace(taken=0, waited_ms=0)

    def probe(per_s):
        probes.taken += 1
        return per_s

    def usage(cores):
        return Usage(1000 * probes.taken, 0, 0, 0, probes.waited_ms * probes.taken, 0, 0)

    monkeypatch.setattr(roofline, "cache_folder", lambda: tmp_path)
    monkeypatch.setattr(roofline, "flops_per_s", lambda device, dtype: probe(1e9))
    monkeypatch.setattr(roofline, "bytes_per_s", lambda device, size: probe(1e6))
    monkeypatch.setattr(Usage, "now", usage)
    return probes


def least_ms(flops, arithmetic="fp32"):
    module = nn.Sequential(nn.Embedding(1000, 10), nn.Linear(10, 20, bias=False))
    workload = SimpleNamespace(
        module=module,
        device=Device(),
        inputs=[torch.ones(50)],
        batches=[1],
        training=False,
        reads_of_each_weight=lambda: 1,
    )
    return roofline.least_ms(workload, flops, arithmetic, weight_bits=None)


def test_the_least_time_is_that_of_the_arithmetic_or_the_bytes_and_each_peak_is_probed_once(probes):
    assert [least_ms(5e6), least_ms(1e3), least_ms(5e6, "int8")] == [pytest.approx(5), pytest.approx(1), None]
    assert probes.taken == 2


def test_a_disturbed_probe_is_not_kept(probes, tmp_path):
    probes.waited_ms = 500
    with pytest.raises(RuntimeError, match="disturbed"):
        least_ms(5e6)
    assert not list(tmp_path.rglob("*.json"))
