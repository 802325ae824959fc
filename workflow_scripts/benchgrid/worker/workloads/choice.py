"""Which class gives a cell its step."""

from __future__ import annotations

from benchgrid.core.precisions import Precision
from benchgrid.core.spec import Spec
from benchgrid.worker.devices import Device
from benchgrid.worker.loading import own_class
from benchgrid.worker.models.built import Built
from benchgrid.worker.workloads.base import Workload
from benchgrid.worker.workloads.checkout import CheckoutWorkload


def workload_for(spec: Spec, built: Built, precision: Precision, device: Device) -> Workload:
    """On one device."""
    kind: type[Workload] = CheckoutWorkload if built.owner else own_class(f"workloads.{spec.workload.code}")
    return kind(spec, built, precision, device)
