"""Writes a cell's folder: its artifact or recipe, its settings, its tokenizer and load.py."""

from __future__ import annotations

import importlib.metadata
import os
import pickle
import platform
import shutil
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from benchgrid.core.precisions import PRECISIONS
from benchgrid.core.secrets import fit_to_share
from benchgrid.core.serving import write_settings
from benchgrid.core.spec import Spec
from benchgrid.core.traffic import with_both_ends
from benchgrid.core.typed_json import Json
from benchgrid.worker.backends.base import Backend, Shipment
from benchgrid.worker.backends.export import Flat
from benchgrid.worker.checks.quality import output_of
from benchgrid.worker.devices import open_device
from benchgrid.worker.models.build import build_model
from benchgrid.worker.models.built import Built
from benchgrid.worker.models.huggingface import MOST_TIMED_BATCHES, samples_for, takes_text
from benchgrid.worker.models.traffic import Tensors, Traffic, flat, has_rows, rows_of
from benchgrid.worker.models.traffic_sources import of_texts
from benchgrid.worker.seeding import seed_everything
from benchgrid.worker.shipping import recipe
from benchgrid.worker.shipping.answers import REQUESTS, Answer, Requests, error_of, import_script, scales_of
from benchgrid.worker.shipping.pooling import pooling_of
from benchgrid.worker.workloads.base import Workload
from benchgrid.worker.workloads.choice import workload_for
from benchgrid.worker.workloads.serving import Serving, cut, length_axes_of

CHECKED_REQUESTS = 12
# load.py runs a longer list of requests in parts, which bounds its memory.
MOST_ROWS = 64
LIBRARIES = ("torch", "torchvision", "timm", "transformers", "torchao", "cloudpickle")


def as_array(tensor: torch.Tensor) -> Any:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def batches_of(built: Built) -> list[Any]:
    return built.inputs if isinstance(built.inputs, list) else [built.inputs]


def single_rows(batches: list[Any], batch_size: int) -> Iterator[Any]:
    """If one batch has `batch_size` rows, the first axis is the rows of those with another size too."""
    has_batch_axis = any(has_rows(flat(batch), batch_size) for batch in batches)
    for batch in batches:
        own_size = next((len(each) for each in flat(batch) if each.dim()), 0)
        yield from rows_of([batch], own_size if has_batch_axis and own_size else batch_size)


def traffic_of(built: Built, spec: Spec) -> Traffic:
    """Of an entry that names none, the requests that were timed."""
    entry, batch_size = spec.model, spec.cell.batch_size
    if built.traffic:
        return built.traffic
    if entry.get("text") and takes_text(built.module):
        samples = samples_for(built.module, entry, entry["text"])
        return of_texts(built.module, entry, samples[: MOST_TIMED_BATCHES * batch_size])
    return Traffic(list(single_rows(batches_of(built), batch_size)))


class EagerAnswers:
    """From a model of its own, which no backend has touched."""

    def __init__(self, spec: Spec, precision: str) -> None:
        variant = replace(spec.variant, shapes=None, rewrite=None, channels_last=False)
        self.spec, self.precision = replace(spec, variant=variant), precision
        self.built = build_model(self.spec)._replace(only_rounded=True)
        is_truth = precision != spec.precision
        row = PRECISIONS[precision] if is_truth else spec.precision_row
        seed_everything(spec.seed)
        self.workload = workload_for(self.spec, self.built, row, open_device(spec.reference_device))

    def output(self, inputs: Any) -> Any:
        return output_of(self.workload, self.precision, inputs)


class Behaviour:
    """How the model treats its requests, as eager shows: what it answers, and whether they can be batched."""

    def __init__(self, spec: Spec) -> None:
        row = spec.precision_row
        # Rounded weights are the model that was asked for, and are computed with in fp32.
        truth = EagerAnswers(spec, spec.precision if spec.weight_bits or not row.dtype else "fp32")
        self.traffic, batches = traffic_of(truth.built, spec), batches_of(truth.built)
        were_split = not all(has_rows(flat(batch), 1) for batch in batches) and self.traffic.can_batch
        if not were_split or self._takes_single_rows(truth):
            self._observe(spec, truth)
            if not were_split or self.can_batch or truth.built.traffic or self.traffic.tokenizer:
                return
        # Its rows depend on each other, so a request is a whole batch, as its files were exported for.
        self.traffic = Traffic(batches)
        self._observe(spec, truth)

    def _observe(self, spec: Spec, truth: EagerAnswers) -> None:
        row, traffic = spec.precision_row, self.traffic
        places = with_both_ends(range(len(traffic.lengths)), CHECKED_REQUESTS)
        outputs = [truth.output(traffic.batch([place])) for place in places]
        self.names = Flat.of(outputs[0]).names("output", traffic.names)
        expected = [self._named(flat(each)) for each in outputs]
        scales, allowed = scales_of(expected), row.tolerance if spec.tolerance is None else spec.tolerance
        if truth.precision != spec.precision:
            eager = EagerAnswers(spec, spec.precision)
            own = (self._named(flat(eager.output(traffic.batch([place])))) for place in places)
            errors = [error_of(answer, wanted, scales) for answer, wanted in zip(own, expected)]
            allowed += (row.eager_multiple or PRECISIONS["fp32"].eager_multiple) * max(errors)
        requests = traffic.texts or [tuple(map(as_array, each)) for each in traffic.tensors]
        self.requests = Requests(requests, traffic.lengths, dict(zip(places, expected)), scales, allowed)
        self.length_axes: list[list[int]] = [[] for _ in self.names]
        self.repeats = not self.requests.fault_in(0, self._named(flat(truth.output(traffic.batch([0])))))
        """False for a model that keeps state or draws numbers."""
        self.can_pad = self.repeats and traffic.can_pad and self._pads_rightly(truth, flat(outputs[0]))
        self.can_batch = self.repeats and traffic.can_batch and self._batches_rightly(truth, places)

    def _named(self, outputs: Tensors) -> Answer:
        return dict(zip(self.names, map(as_array, outputs)))

    def _takes_single_rows(self, truth: EagerAnswers) -> bool:
        try:
            return has_rows(flat(truth.output(self.traffic.batch([0]))), 1)
        except Exception:
            return False

    def _pads_rightly(self, truth: EagerAnswers, unpadded: Tensors) -> bool:
        traffic = self.traffic
        lengths = [traffic.lengths[0], max(traffic.lengths[-1], traffic.lengths[0] + 1)]
        try:
            padded = flat(truth.output(traffic.fill(traffic.padded(traffic.tensors[0], lengths[1]))))
        except Exception:
            return False
        axes = length_axes_of([unpadded, padded], lengths)
        if self.requests.fault_in(0, self._named(cut(padded, axes, lengths[0]))):
            return False
        self.length_axes = axes
        return True

    def _batches_rightly(self, truth: EagerAnswers, places: list[int]) -> bool:
        """The shortest request is put beside the longest, or beside itself if it cannot be padded."""
        traffic, first = self.traffic, self.traffic.tensors[0]
        beside = places[-1] if self.can_pad or not any(traffic.free_axes) else 0
        other = traffic.tensors[beside]
        length = traffic.length_of(other)
        try:
            outputs = flat(
                truth.output(traffic.fill(list(map(torch.cat, zip(traffic.padded(first, length), other)))))
            )
        except Exception:
            return False

        def is_right(row: int, place: int) -> bool:
            own = cut([each[row : row + 1] for each in outputs], self.length_axes, traffic.lengths[place])
            return not self.requests.fault_in(place, self._named(own))

        # A row may depend only on those before it, or only on those after it.
        return has_rows(outputs, 2) and is_right(0, 0) and is_right(1, beside)


def recipe_shipment(workload: Workload) -> Shipment:
    """Fixed shapes are listed as a runtime's files are, so that load.py keeps to them."""
    batch = workload.batches[0]
    given, spec = Flat.of((batch.args, batch.kwargs)), workload.spec
    tensors = list(given.tensors.values())
    files: list[Json] = [{"path": recipe.FILE, "sizes": None, "conditions": []}]
    if isinstance(workload, Serving) and workload.edges:
        padded = [workload.traffic.padded(workload.traffic.tensors[0], edge) for edge in workload.edges]
        shapes = [[(spec.cell.batch_size, *tensor.shape[1:]) for tensor in each] for each in padded]
        files = [{**files[0], "sizes": [[[n, n] for n in shape] for shape in each]} for each in shapes]
    options = {
        "compile": spec.backend.compiler and {"backend": spec.backend.compiler, **spec.compile_arguments}
    }
    return Shipment(
        "torch", dict(zip(given.names("input"), tensors)), [], files, {**torch_options(spec), **options}
    )


def torch_options(spec: Spec) -> Json:
    return {
        "tf32": spec.precision == "tf32" if spec.precision_row.dtype else None,
        "attention_fast_path": torch.backends.mha.get_fastpath_enabled(),
        "grad": torch.is_grad_enabled(),
    }


def requirements(shipment: Shipment, has_tokenizer: bool) -> str:
    names = ["numpy", *(["tokenizers"] if has_tokenizer else [])]
    if shipment.runtime == "torch":
        names += [name for name in LIBRARIES if name in sys.modules]
    else:
        names.append("torch" if shipment.runtime == "aoti" else shipment.runtime)
    installed = importlib.metadata.packages_distributions() if "onnxruntime" in names else {}
    pins = [
        f"{each}=={importlib.metadata.version(each)}"
        for name in names
        for each in installed.get(name, [name])[:1]
    ]
    return "\n".join([f"# Written with Python {platform.python_version()}", *pins, ""])


def settings_of(workload: Workload, shipment: Shipment, behaviour: Behaviour | None) -> Json:
    """Without `behaviour`, load.py only hands its inputs to a file."""
    spec, traffic = workload.spec, behaviour and behaviour.traffic
    pads = bool(behaviour and behaviour.can_pad)
    inputs = [
        {
            "name": name,
            "dtype": str(tensor.dtype).removeprefix("torch."),
            "shape": list(tensor.shape),
            "channels_last": tensor.dim() == 4 and not tensor.is_contiguous(),
            "length_axis": traffic.length_axes[place] if traffic and pads else None,
            "padding": traffic.padding[place] if traffic else 0,
        }
        for place, (name, tensor) in enumerate(shipment.inputs.items())
    ]
    names = behaviour.names if behaviour else shipment.outputs
    axes = behaviour.length_axes if behaviour else [[] for _ in names]
    lengths = workload.edges if isinstance(workload, Serving) else None
    if traffic and pads and not lengths:
        lengths = sorted(
            {traffic.lengths[0], traffic.lengths[len(traffic.lengths) // 2], traffic.lengths[-1]}
        )
    of_the_heap = {name: value for name, value in os.environ.items() if name.startswith("MALLOC_")}
    return {
        "cell": spec.cell.label,
        "threads": torch.get_num_threads(),
        "replicas": 1,
        "max_batch": spec.cell.batch_size,
        "wait_ms": 0,
        "pin_cores": True,
        "runtime": shipment.runtime,
        "device": spec.cell.device,
        "options": {**torch_options(spec), **shipment.options}
        if shipment.runtime == "aoti"
        else shipment.options,
        "variables": {**of_the_heap, **fit_to_share(spec.variables)},
        "has_tokenizer": bool(traffic and traffic.tokenizer),
        "pooling": pooling_of(spec.model) if names[:1] == ["last_hidden_state"] else None,
        "can_batch": bool(behaviour and behaviour.can_batch),
        "most_rows": max(MOST_ROWS, spec.cell.batch_size),
        "warm_up_lengths": lengths if pads else None,
        "inputs": inputs,
        "outputs": [{"name": name, "length_axes": own} for name, own in zip(names, axes)],
        "files": shipment.files,
        "remarks": shipment.remarks,
    }


def write_script(folder: Path, workload: Workload, shipment: Shipment, behaviour: Behaviour | None) -> None:
    settings = settings_of(workload, shipment, behaviour)
    if behaviour and (tokenizer := behaviour.traffic.tokenizer):
        tokenizer.backend_tokenizer.no_padding()  # its last call has left it set to truncate
        tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))
    write_settings(folder, settings)
    (folder / "requirements.txt").write_text(requirements(shipment, settings["has_tokenizer"]))
    shutil.copyfile(Path(__file__).with_name("load.py"), folder / "load.py")


def write_folder(workload: Workload, backend: Backend, scratch: Path, folder: Path) -> Requests | None:
    """Returns what its load.py must answer. None if it is not one function that always answers alike."""
    folder.mkdir(parents=True, exist_ok=True)
    shipments = backend.keep_artifacts(folder)
    if shipments and workload.own_step:
        for name, shipment in shipments.items():
            write_script(folder / name, workload, shipment, None)
        return None
    if not shipments:
        shutil.copyfile(scratch / recipe.FILE, folder / recipe.FILE)
    shipment = shipments["."] if shipments else recipe_shipment(workload)
    behaviour = Behaviour(workload.spec)
    write_script(folder, workload, shipment, behaviour)
    return behaviour.requests if behaviour.repeats else None


def keep_requests(requests: Requests, path: Path) -> None:
    (path / REQUESTS).write_bytes(pickle.dumps(requests))


def fault_of_script(folder: Path, requests: Requests) -> str:
    """Runs it in a process of its own."""
    with import_script(folder).Server() as server:
        return requests.fault_of(server)
