"""The table of backends. Any other name is handed to torch.compile."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Backend:
    compiler: str | None = None
    """torch.compile's name for it, or `module:function`. None runs the model as it is."""
    xla: bool = False
    """Whether tensors live on torch_xla's device."""
    module: str | None = None
    """Imported first, so that it can register itself."""
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def compiles(self) -> bool:
        return bool(self.compiler or self.xla)


BACKENDS = {
    "eager": Backend(),
    "inductor": Backend("inductor"),
    "lazy": Backend(xla=True),
    "openxla": Backend("openxla", xla=True),
}


def backend_named(name: str) -> Backend:
    return BACKENDS.get(name) or Backend(name, xla=name.startswith("openxla"))
