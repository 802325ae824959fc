"""A bare script for one cell: import, build, compile and time, with no check of any kind.

python floor.py CHECKOUT MODEL MODE BACKEND PRECISION BATCH_SIZE STEPS OPTIMIZER
"""

import json
import resource
import statistics
import sys
import time

import torch
from torch.utils._pytree import tree_map_only
from torchbench_modules import mean, module_of

checkout, name, mode, backend, precision, batch_size, steps, optimizer_name = sys.argv[1:]
del sys.argv[1:]
on_xla, dtype = backend in ("lazy", "openxla"), {"fp32": torch.float32, "bf16": torch.bfloat16}[precision]
device, training = torch.device("cpu"), mode == "train"
if on_xla:
    import torch_xla
    from torch_xla.core.xla_model import wait_device_ops

    device = torch_xla.device()

module, inputs = module_of(int(batch_size), mode, name, checkout)
module = module.to(dtype).to(device).train(training)
inputs = tree_map_only(
    torch.Tensor, lambda t: (t.to(dtype) if t.is_floating_point() else t).to(device), inputs
)
optimizer = getattr(torch.optim, optimizer_name)(module.parameters(), lr=0.01) if training else None
if backend not in ("eager", "lazy"):
    module = torch.compile(module, backend=backend)
torch.set_grad_enabled(training)


def step_ms() -> float:
    start = time.perf_counter()
    if optimizer:
        optimizer.zero_grad()
        mean(module(*inputs)).backward()
        optimizer.step()
    else:
        _alive = module(*inputs)
    if on_xla:
        torch_xla.sync()
        wait_device_ops()
    return 1000 * (time.perf_counter() - start)


first, *later = (step_ms() for _ in range(int(steps)))
peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
print(json.dumps({"first_ms": first, "step_ms": statistics.median(later), "peak_mb": peak_mb}))
