"""GPUs that do not exist. The real pynvml keeps its names and constants, and only its calls are replaced."""

from types import SimpleNamespace

import pynvml

EXCLUSIVE = pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS


def gpu(uuid, **given):
    usual = {"total_mb": 81559, "mig": 0, "clock": 345, "utilization": 0, "mask": 0x1}
    usual["mode"] = pynvml.NVML_COMPUTEMODE_DEFAULT
    return SimpleNamespace(uuid=uuid, **{**usual, **given})


def install(monkeypatch, *gpus):
    def memory(gpu):
        return SimpleNamespace(total=gpu.total_mb * 2**20, free=gpu.total_mb * 2**20)

    calls = {
        "Init": lambda: None,
        "DeviceGetCount": lambda: len(gpus),
        "DeviceGetHandleByIndex": gpus.__getitem__,
        "DeviceGetHandleByUUID": {each.uuid: each for each in gpus}.__getitem__,
        "DeviceGetUUID": lambda gpu: gpu.uuid,
        "DeviceGetName": lambda gpu: "a GPU",
        "DeviceGetMemoryInfo": memory,
        "DeviceGetUtilizationRates": lambda gpu: SimpleNamespace(gpu=gpu.utilization),
        "DeviceGetMigMode": lambda gpu: [gpu.mig, gpu.mig],
        "DeviceGetComputeMode": lambda gpu: gpu.mode,
        "DeviceGetClockInfo": lambda gpu, kind: gpu.clock,
        "DeviceGetMaxClockInfo": lambda gpu, kind: 1980,
        "DeviceGetTemperature": lambda gpu, kind: 84,
        "DeviceGetCurrentClocksThrottleReasons": lambda gpu: gpu.mask,
    }
    for name, call in calls.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", call)
    return gpus
