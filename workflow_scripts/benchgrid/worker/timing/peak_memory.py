"""The steps' peak memory, without what the check takes between them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from benchgrid.worker.devices import Device


class PeakMemory:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._peak_mb = self._ours_mb = 0.0
        self._paused_at_mb: float | None = None

    def reset(self) -> None:
        self._device.reset_peak_memory()
        self._peak_mb = 0

    @property
    def mb(self) -> float | None:
        peak_mb = self._device.peak_memory_mb()
        return peak_mb and max(self._peak_mb, peak_mb - self._ours_mb, self._device.recorded_mb)

    def _in_use_mb(self) -> float:
        self._device.reset_peak_memory()
        return self._device.peak_memory_mb() or 0

    def pause(self) -> None:
        """Until the end of the next `paused`."""
        if self._paused_at_mb is None:
            self._peak_mb = self.mb or 0
            self._paused_at_mb = self._in_use_mb()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """The heap is kept, so what it grows by meanwhile is taken off all later peaks."""
        self.pause()
        try:
            yield
        finally:
            self._ours_mb += max(self._in_use_mb() - (self._paused_at_mb or 0), 0)
            self._paused_at_mb = None
