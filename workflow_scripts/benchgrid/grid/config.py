"""The config's keys and their types. The defaults are in config.yaml alone."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    Field,
    FiniteFloat,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    PrivateAttr,
    model_validator,
)

from benchgrid.core.backends import RUNTIMES
from benchgrid.core.devices import DEVICE_ALIASES, DEVICES
from benchgrid.core.errors import UsageError
from benchgrid.core.metrics import ALL_GATES
from benchgrid.core.packaged import WORKFLOW
from benchgrid.core.precisions import PRECISION_ALIASES, PRECISION_NAMES, SEEN_TYPES, WEIGHT_BITS
from benchgrid.core.revision import is_revision
from benchgrid.core.spec import LEVELS
from benchgrid.core.stats import USUAL_STEPS
from benchgrid.core.variants import MOST_DEVICES, PARALLEL, SHAPES
from benchgrid.grid.schema import (
    Listed,
    Mode,
    PrecisionName,
    Rule,
    Rules,
    Selector,
    Strict,
    Text,
    Variables,
    as_list,
    one_of,
    validate,
)
from benchgrid.grid.yamlfile import load_mapping

DUMPS = ("fx", "inductor", "hlo", "stablehlo", "outputs", "artifact")
COMMAND_LINE = "--config"
# Snakemake reads these as YAML, which turns 2.10 into 2.1 and [a-c] into a list.
TYPED_AS_TEXT = {"suite", "models", "exclude", "variants", "envs", "baseline", "results", "run", "artifact"}
TYPED_AS_TEXT |= {
    "fetch_command",
    "compare",
    "torchbench_dir",
    "history",
    "label",
    "kernelbench_dir",
    "candidates",
}
NEVER_EMPTY = ("backends", "precisions", "modes", "variants", "envs")
# Well-known cells take fewer turns by default only at these steps and budget.
USUAL_UNCERTAINTY, USUAL_LIMITS = 3, (USUAL_STEPS, 10)
MOST_CORES, LARGEST_BATCH, LONGEST_WAIT_MS = 1024, 1024, 10_000

Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


def as_shard(value: Any) -> Any:
    found = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", str(value))
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise ValueError(f"'{value}' is not a shard. Write K/N with K from 1 to N, such as 1/3.")
    return int(found[1]), int(found[2])


def as_percent(value: Any) -> Any:
    if re.fullmatch(r"0?\.0\d+", str(value)):
        raise ValueError(f"this is in percent. Write {float(value) * 100:g}, or {value}% if you mean that.")
    return value.rstrip("% ") if isinstance(value, str) else value


def as_patterns(value: Any) -> Any:
    """Left whole until the suite is known, since a model's name may hold a comma."""
    return (
        [str(item) for item in (value if isinstance(value, list) else [value])] if value is not None else []
    )


class VariantDefinition(Strict):
    rewrite: Text | None = None
    env: Variables = {}
    xla_flags: Text | list[str] = []
    options: dict[str, Any] = {}
    mode: Text | None = None
    fullgraph: bool | None = None
    dynamic: bool | None = None
    counter: Text | None = None
    shapes: Annotated[str, one_of(SHAPES, "choice of shapes")] | None = None
    parallel: Annotated[str, one_of(PARALLEL, "kind of parallelism")] | None = None
    devices: Annotated[int, Field(ge=2, le=MOST_DEVICES)] | None = None
    when: Selector | None = None


class EnvDefinition(Strict):
    python: Text | None = None
    requirements: Text | None = None

    @model_validator(mode="after")
    def one_source(self) -> Self:
        if bool(self.python) == bool(self.requirements):
            raise ValueError("give either `python: PATH` or `requirements: FILE`.")
        return self


class BackendDefinition(Strict):
    compiler: Text | None = None
    module: Text | None = None
    options: dict[str, Any] = {}
    xla: bool = False
    runtime: Annotated[str, one_of(RUNTIMES, "runtime")] | None = None

    @model_validator(mode="after")
    def one_way_to_run(self) -> Self:
        if self.runtime and (self.compiler or self.xla):
            raise ValueError("a `runtime` runs an exported model. Take out `compiler` and `xla`, or that.")
        return self


class PrecisionDefinition(Strict):
    transform: Text
    expect: Annotated[str, one_of(SEEN_TYPES, "type", PRECISION_ALIASES)]
    tolerance: NonNegativeFloat
    base: Annotated[str, one_of(["fp32", "bf16", "fp16", "amp", "native"], "base", PRECISION_ALIASES)] = (
        "fp32"
    )
    modes: Listed[Mode] = []


class DeviceDefinition(Strict):
    type: Text | None = None
    module: Text | None = None


def as_new_precision(name: Any) -> str:
    if not re.fullmatch(r"\w[\w.+-]*", str(name), re.ASCII):
        raise ValueError(f"'{name}' cannot name a precision. Use letters, digits, _ and -.")
    if str(name).casefold() in {*PRECISION_NAMES, *PRECISION_ALIASES, "fp64"} - {"int8", *WEIGHT_BITS}:
        raise ValueError(f"'{name}' is built in. Choose another name.")
    return str(name)


class Definitions(Strict):
    variants: dict[Text, VariantDefinition] = {}
    envs: dict[Text, EnvDefinition] = {}
    backends: dict[Text, BackendDefinition] = {}
    precisions: dict[Annotated[str, BeforeValidator(as_new_precision)], PrecisionDefinition] = {}
    devices: dict[Text, DeviceDefinition] = {}


class VariableRule(Strict):
    env: Variables
    when: Selector | None = None


class ServingRule(Strict):
    threads: Listed[Annotated[PositiveInt, Field(le=MOST_CORES)]] = []
    replicas: Listed[Annotated[PositiveInt, Field(le=MOST_CORES)]] = []
    max_batch: Listed[Annotated[PositiveInt, Field(le=LARGEST_BATCH)]] = []
    wait_ms: Listed[Annotated[NonNegativeFloat, Field(le=LONGEST_WAIT_MS)]] = []
    when: Selector | None = None


class Limits(Strict):
    latency_ms: PositiveFloat | None = None
    memory_mb: PositiveFloat | None = None
    error: PositiveFloat | None = None
    quality: FiniteFloat | None = None
    first_token_ms: PositiveFloat | None = None
    next_token_ms: PositiveFloat | None = None


class Config(Strict):
    suite: Text
    torchbench_dir: Text | None
    kernelbench_dir: Text | None
    candidates: Text | None
    pytorch_files: Listed[str]
    models: Annotated[list[str], BeforeValidator(as_patterns)]
    exclude: Annotated[list[str], BeforeValidator(as_patterns)]
    backends: Listed[str]
    precisions: Listed[PrecisionName]
    modes: Listed[Mode]
    device: Annotated[str, one_of(["auto", *DEVICES], "device", DEVICE_ALIASES)]
    variants: Listed[str]
    envs: Listed[str]
    batch_sizes: Listed[PositiveInt]
    skip: Rules[Rule]
    no_skip: bool
    device_memory_mb: PositiveInt | None
    shard: Annotated[tuple[int, int], BeforeValidator(as_shard)] | None

    measure: Annotated[str, one_of(LEVELS, "level")]
    replicates: PositiveInt
    steps: PositiveInt
    budget: Seconds
    uncertainty: Annotated[float, BeforeValidator(as_percent), Field(ge=0, allow_inf_nan=False)] | None
    check_steps: PositiveInt
    timeout: Seconds
    memory_limit_mb: PositiveInt | None
    threads: Listed[Annotated[PositiveInt, Field(lt=10**9)]]
    cells_per_device: PositiveInt
    seed: Annotated[NonNegativeInt, Field(lt=2**31)]
    lock_clocks: bool
    profile: bool
    dump: Listed[Annotated[str, one_of([*DUMPS, "all"], "dump")]]

    variables: Rules[VariableRule]
    pass_env: Listed[str]
    auto_env: bool

    compare: Annotated[list[str], BeforeValidator(as_list)]
    threshold: Annotated[float, BeforeValidator(as_percent), Field(gt=0, allow_inf_nan=False)]
    compare_budget: Seconds | None
    alternate: Annotated[str, one_of(["rounds", "processes"], "choice")]

    baseline: Text | None
    gate: Listed[Annotated[str, one_of(ALL_GATES, "metric")]]
    flaky: Rules[Rule]
    retry: Annotated[str, one_of(["unexpected", "failed"], "choice")]
    accept_lost: bool
    artifact: Text | None
    fetch_command: Text

    cells_per_job: PositiveInt
    retries: NonNegativeInt

    history: Text | None
    label: Text | None
    fresh: bool
    trend_reference: Annotated[str, one_of(["oldest", "latest"], "choice")]

    serving: Rules[ServingRule]
    load_budget: Seconds

    limits: Limits
    plots: bool
    speedup_over: Text | None
    results: Text
    run: Text | None
    define: Definitions

    _origins: dict[str, str] = PrivateAttr(default_factory=dict)
    _files: Sequence[Path] = PrivateAttr(default=())

    @property
    def files(self) -> Sequence[Path]:
        return self._files

    def refuse(self, key: str, problem: object) -> UsageError:
        return UsageError(f"{self._origins.get(key.split('.')[0], 'config')}: {key}: {problem}")

    def is_given(self, key: str) -> bool:
        return key in self._origins

    def mark_as_given(self, keys: Iterable[str]) -> None:
        self._origins = {**dict.fromkeys(keys, "config"), **self._origins}

    @property
    def own_names(self) -> dict[str, list[str]]:
        return own_names(vars(self.define))

    @property
    def uncertainty_percent(self) -> float:
        """Whoever asks for a number of steps or seconds gets them."""
        if self.uncertainty is not None:
            return self.uncertainty
        is_usual = (self.steps, self.budget) == USUAL_LIMITS
        return (
            USUAL_UNCERTAINTY if is_usual and not (self.is_given("steps") or self.is_given("budget")) else 0
        )

    @property
    def most_threads(self) -> int | None:
        return max(self.threads, default=None)

    @property
    def seconds_for_a_pair(self) -> float:
        """Someone waits for the check of a pull request, and it runs at every push."""
        return self.compare_budget or (30 if any(map(is_revision, self.compare)) else 60)

    @property
    def extras(self) -> list[str]:
        dumps = [kind for kind in DUMPS if {kind, "all"} & set(self.dump)]
        return [*dumps, "profile"] if self.profile else dumps


def typed_entries(argv: Sequence[str]) -> dict[str, str]:
    """The KEY=VALUE words after the last --config, as they were typed."""
    entries: dict[str, str] = {}
    inside = False
    for word in argv:
        if word.startswith("-"):
            inside = word in ("--config", "-C")
            entries = {} if inside else entries
        elif inside and "=" in word:
            key, _, value = word.partition("=")
            entries[key] = value
    return entries


def own_names(define: Any) -> dict[str, list[str]]:
    """The precisions and devices that `define` adds. Whatever is wrong with it is reported later."""
    sections = {kind: define.get(f"{kind}s") for kind in ("precision", "device") if isinstance(define, dict)}
    return {kind: list(map(str, names)) for kind, names in sections.items() if isinstance(names, dict)}


def load_config(given: Mapping[str, Any], files: Sequence[Path] = (), argv: Sequence[str] = ()) -> Config:
    """`given` is Snakemake's merge of all sources. `files` and `argv` tell where each key came from."""
    defaults = load_mapping(WORKFLOW / "config.yaml")
    values, origins, typed = {**defaults, **given}, {}, typed_entries(argv)
    for path in files:
        for key, value in load_mapping(path).items():
            origins[key] = str(path)
            if key in TYPED_AS_TEXT and key not in typed:
                values[key] = value
    for key, text in typed.items():
        origins[key] = COMMAND_LINE
        if key in TYPED_AS_TEXT and text:
            values[key] = text
    for key in ("models", *NEVER_EMPTY):
        if key in origins and not as_list(values[key]) and (key in typed or values[key] is not None):
            raise UsageError(f"{origins[key]}: {key}: this selects nothing. Name one, or leave the key out.")
    values = {key: defaults.get(key) if value is None else value for key, value in values.items()}
    config = validate(
        Config, values, lambda key: origins.get(key, "config"), names=own_names(values["define"])
    )
    config._origins, config._files = origins, files
    return config
