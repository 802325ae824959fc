"""A bare script for one cell: import, build, compile and time, with no check of any kind.

python floor.py CHECKOUT MODEL MODE BACKEND PRECISION BATCH_SIZE STEPS
"""

import importlib
import json
import resource
import statistics
import sys
import time

import torch
from torch.utils._pytree import tree_map_only

checkout, name, mode, backend, precision, batch_size, steps = sys.argv[1:]
del sys.argv[1:]
sys.path.insert(0, checkout)
on_xla, dtype = backend in ("lazy", "openxla"), {"fp32": torch.float32, "bf16": torch.bfloat16}[precision]
device = torch.device("cpu")
if on_xla:
    import torch_xla
    from torch_xla.core.xla_model import wait_device_ops

    device = torch_xla.device()

training, model_class = mode == "train", importlib.import_module(f"torchbenchmark.models.{name}").Model
# A model's own train step keeps its labels and optimizer where it was built.
model = model_class(mode, device.type if training else "cpu", int(batch_size))
module, inputs = model.get_module()
if not training:
    module = module.to(dtype).to(device).eval()
    inputs = tree_map_only(
        torch.Tensor, lambda t: (t.to(dtype) if t.is_floating_point() else t).to(device), inputs
    )
if backend not in ("eager", "lazy"):
    module.forward = torch.compile(module.forward, backend=backend)
torch.set_grad_enabled(training)


def step_ms() -> float:
    start = time.perf_counter()
    _alive = model.invoke() if training else module(*inputs)
    if on_xla:
        torch_xla.sync()
        wait_device_ops()
    return 1000 * (time.perf_counter() - start)


first, *later = (step_ms() for _ in range(int(steps)))
peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
print(json.dumps({"first_ms": first, "step_ms": statistics.median(later), "peak_mb": peak_mb}))
