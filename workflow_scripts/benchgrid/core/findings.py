"""What `benchgrid explain` asks its worker about a cell, and what it finds. See docs/explain.md."""

from __future__ import annotations

from dataclasses import dataclass, field

from benchgrid.core.typed_json import Json

RIGHT, WRONG, ERROR, CRASH, TIMEOUT = "right", "wrong", "error", "crash", "timeout"
# Eager itself cannot run these operators apart from the rest, so the trial says nothing.
UNRUNNABLE = "unrunnable"
REAL, NORMAL, UNIFORM = "real", "normal", "uniform"
OUTPUT, GRADIENT, STATE, WRITE, RAISES = "output", "gradient", "state", "write", "raises"
# In a module's place: what a step does outside the model, such as the loss and the optimizer.
STEP = "(step)"


@dataclass(frozen=True)
class Operator:
    """One call in the model's graphs."""

    name: str
    module: str = ""
    source: str = ""
    is_random: bool = False
    is_dropout: bool = False
    """It has a rate, at 0 of which it is no longer random."""


@dataclass
class Case:
    """Which operators to run on the backend, and on what inputs. Eager computes all that leads to them."""

    operators: list[int]
    """Places in the list of the model's operators."""
    lowered: list[int] | None = None
    """If given, the operators are traced to ATen's, backward pass included, and only these of those run."""
    random: bool = False
    """Whether dropout keeps its rate, so that only statistics can be compared."""
    steps: int = 2
    values: str = REAL
    """Or drawn from a distribution that is fitted to each input."""
    shrunk: list[int] = field(default_factory=list)
    """Sizes that are replaced by a small one."""


@dataclass
class Outcome:
    """Of running a case."""

    kind: str
    reason: str = ""
    tensor: str = ""
    """The answer that is furthest beyond its allowance, such as `gradient.1`."""
    error: float = 0.0
    allowed: float = 0.0
    """Both are relative to that answer's size."""
    step: int = 0

    @property
    def failed(self) -> bool:
        return self.kind not in (RIGHT, UNRUNNABLE)


@dataclass
class Culprit:
    operator: str
    """Empty where a whole module is named."""
    module: str
    source: str
    fault: int = 1
    """Operators that fail only together have the same number."""
    backward: bool = False
    uses: int = 1
    """Of a slow operator: how many calls were timed together."""
    lost_ms: list[float] | None = None
    """Per step, against the other side, and the ends of its 95% interval."""
    share_of_gap: float | None = None


@dataclass
class Fault:
    what: str
    """What goes wrong, as a sentence."""
    repro: str | None = None
    also_in: list[str] = field(default_factory=list)
    """Other modules in which the same operator was seen to fail."""


@dataclass
class Departure:
    """Where a rewrite or a revision first parts from the original, by whose names modules go."""

    kind: str
    """`output`, `gradient`, `state`, `write` to an input, or `raises`."""
    module: str
    own_name: str
    """The cell's name for it."""
    source: str
    tensor: str = ""
    error: float | None = None
    allowed: float | None = None
    """Both are relative to the tensor's size."""
    how: str = ""
    """What is wrong, where no amount can say it."""
    inputs: str = ""
    """On which it was seen, unless they are the model's own."""
    input_of: str | None = None
    """Set if it is in what the module hands to this one, and not yet in its own output."""
    agreeing: list[str] = field(default_factory=list)
    uncompared: list[str] = field(default_factory=list)
    """These two are the modules from whose outputs the tensor is computed."""
    made_good: list[str] = field(default_factory=list)
    """Modules whose outputs depart earlier, without harm to the result."""
    folded_into: list[str] = field(default_factory=list)
    """The next modules, where both their weights and its own have changed."""


@dataclass
class SharedModule:
    """One that runs on both sides."""

    name: str
    own_name: str
    kind: str = ""
    """Its class in the original."""
    source: str = ""


@dataclass
class ModuleTime:
    module: str
    uses: int
    """How many layers were timed together, if `module` has a `*`."""
    own_ms: list[float]
    """Per step and without the modules that it calls: the cell's, and the other side's."""
    lost_ms: list[float]
    """With the ends of its 95% interval. Below zero, the cell wins."""
    source: str = ""


@dataclass
class Findings:
    cell: str
    matter: str
    """`wrong`, `error`, `crash`, `timeout`, `slow` or `none`."""
    culprits: list[Culprit] = field(default_factory=list)
    repro: str | None = None
    """The first fault's."""
    faults: list[Fault] = field(default_factory=list)
    finished: bool = True
    """False if the budget ended the search."""
    narrowest: list[Culprit] = field(default_factory=list)
    """A range of operators that fails, and in which none could be singled out."""
    growth: list[Json] = field(default_factory=list)
    """For some modules in turn: the `module`, the backend's `error` after it, and the `allowed` one."""
    departure: Departure | None = None
    compared_modules: int | None = None
    """How many of those inside the model could be compared, if a departure was looked for."""
    against: str = ""
    step_ms: list[float] | None = None
    """The cell's, and the other side's."""
    gap_ms: list[float] | None = None
    between_ms: list[float] | None = None
    """Of that gap, what is lost outside the graphs. Both have their intervals."""
    losses: list[Culprit] = field(default_factory=list)
    """The operators that lose most, whether or not that is proven."""
    modules: list[ModuleTime] | None = None
    """Those whose own time is proven to differ, if modules were timed."""
    modules_in_eager: bool = False
    """Whether they were timed without a backend that the step has."""
    sites: list[Json] = field(default_factory=list)
    """Graph breaks, fallbacks, transfers and recompiles: `kind`, `what`, `module`, `source`, `per_step`."""
    settings: dict[str, list[str]] = field(default_factory=dict)
    """Versions, variables and defaults that differ: the cell's value, and the other side's."""
    graphs_differ: Json | None = None
    """The first `graph` and `line` that differ, and that line's text on the two `sides`."""
    compile_s: dict[str, list[float | None]] = field(default_factory=dict)
    """By phase or pass, for both sides."""
    notes: list[str] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    hardware: str = ""
    trials: int = 0
    seconds: float = 0.0
    record_ended: str = ""
    """Tells the record that these findings are about from a later one."""
