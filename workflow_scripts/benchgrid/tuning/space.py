"""What `benchgrid tune` searches where the config does not say, and which cells lie next to each other."""

import itertools
from collections.abc import Iterator

from benchgrid.core.backends import RUNTIMES
from benchgrid.core.cell import BASE_VARIANT, Cell
from benchgrid.core.devices import usable_cores
from benchgrid.core.host import cpu_flags
from benchgrid.core.serving import Deployment
from benchgrid.core.spec import Spec
from benchgrid.grid.config import Config
from benchgrid.launch.conditions import NATIVE_FLAGS

# Each is in the order in which it is tried.
BACKENDS = ["eager", "inductor", *RUNTIMES]
LOWER_PRECISIONS = {
    "cpu": ["int8", "amp", "bf16", "int8_weights", "int4_weights"],
    "cuda": ["fp16", "bf16", "tf32", "int8", "int8_weights"],
}
VARIANTS = ["dynamic", BASE_VARIANT, "buckets", "freezing", "cudagraphs", "max_autotune", "longest"]
BATCH_SIZES = [1, 2, 4, 8, 16, 32, 64]
# Of `limits.latency_ms`.
WAITS = (0, 0.05, 0.2)
AXES = ("precision", "backend", "variant", "batch_size", "env")


def bounds_its_loss(config: Config) -> bool:
    return config.limits.quality is not None or config.limits.error is not None


def searched_axes(config: Config, device: str) -> dict[str, list[str]]:
    """Nothing rounds the model unless a limit says how much that may cost."""
    emulated = ("amp", "bf16") if device == "cpu" and not NATIVE_FLAGS["bf16"] & cpu_flags() else ()
    lower = [each for each in LOWER_PRECISIONS.get(device, []) if each not in emulated]
    usual = {
        "backends": [*BACKENDS, *config.define.backends],
        "precisions": ["fp32", *([*lower, *config.define.precisions] if bounds_its_loss(config) else [])],
        "variants": [*VARIANTS, *config.define.variants],
    }
    return {key: getattr(config, key) if config.is_given(key) else own for key, own in usual.items()}


def is_distinct(spec: Spec, specs: dict[Cell, Spec]) -> bool:
    """`dynamic` and `base` end as the same code. torch.compile gets there sooner with the first."""
    kept, same = ("dynamic", BASE_VARIANT) if spec.backend.compiler else (BASE_VARIANT, "dynamic")
    is_needless_padding = spec.variant.has_fixed_shapes and not spec.backend.compiles
    has_twin = spec.cell._replace(variant=kept) in specs
    return not (has_twin and (spec.cell.variant == same or is_needless_padding))


def place_of(cell: Cell) -> Cell:
    return cell._replace(variant=BASE_VARIANT) if cell.variant == "dynamic" else cell


def starts_quickly(spec: Spec) -> bool:
    """The others build native code, both when they are checked and when they are served."""
    return not spec.backend.compiles or spec.backend.takes_onnx


def plainest(cells: list[Cell]) -> list[Cell]:
    """The first of each backend."""
    return list({cell.backend: cell for cell in reversed(cells)}.values())[::-1]


def neighbours(cell: Cell, cells: list[Cell], axis: str) -> list[Cell]:
    """Those that differ from it in that axis alone."""
    return [
        other
        for other in cells
        if [name for name in Cell._fields if getattr(place_of(other), name) != getattr(place_of(cell), name)]
        == [axis]
    ]


def layouts(config: Config, device: str) -> list[Deployment]:
    """Ways to share the cores out among replicas."""
    cores = len(usable_cores())
    given = [n for rule in config.serving for n in rule.threads] or config.threads
    halved = [cores >> shift for shift in range(cores.bit_length())] if device == "cpu" else [cores]
    if replicas := [n for rule in config.serving for n in rule.replicas]:
        pairs: Iterator[tuple[int, int]] = itertools.product(given or halved, replicas)
    else:
        pairs = ((threads, cores // threads if device == "cpu" else 1) for threads in given or halved)
    return list(dict.fromkeys(Deployment(*pair) for pair in pairs if 0 < pair[0] * pair[1] <= cores))


def batch_sizes(config: Config) -> list[int]:
    return sorted({n for rule in config.serving for n in rule.max_batch}) or BATCH_SIZES


def waits_ms(config: Config) -> list[float]:
    given = sorted({ms for rule in config.serving for ms in rule.wait_ms})
    return given or sorted({round(share * (config.limits.latency_ms or 0), 2) for share in WAITS})
