"""Runs the model in this folder. settings.json says how, and requirements.txt what it needs.

    from load import Model, Server

    answers = Model()([request, request])       # in this process, at any batch size

    with Server() as server:                    # with the replicas and the batching of settings.json
        answer = server.submit(request).result()

With a tokenizer.json in the folder, a request is a text or a pair of texts. It may always be the model's
inputs: an array, or a tuple or dict of arrays, with the batch axis. Its answer is a dict of the model's
outputs as arrays, with the batch axis and without padding. That of a Sentence Transformers model also has
its `embedding`.

`python load.py [TEXT [TEXT]]` runs one request, and prints the shapes of its outputs.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import json
import math
import os
import pickle
import queue
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from multiprocessing.connection import Connection
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy

FOLDER = Path(__file__).resolve().parent
# A file may take only some lengths, such as multiples of 8. One of those is looked for within this distance.
MOST_EXTRA_PADDING = 128

Arrays = list[numpy.ndarray]
Shapes = tuple[tuple[int, ...], ...]
Answer = dict[str, numpy.ndarray]
Settings = dict[str, Any]


def read_settings(**changes: Any) -> Settings:
    settings = json.loads((FOLDER / "settings.json").read_bytes())
    if unknown := changes.keys() - settings.keys():
        raise TypeError(f"settings.json has no {', '.join(unknown)}")
    return {**settings, **changes}


def open_onnxruntime(path: Path, settings: Settings) -> Callable[[Arrays], Arrays]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    if settings["device"] == "cuda":
        onnxruntime.preload_dlls()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = settings["threads"]
    for name, value in settings["options"]["session"].items():
        options.add_session_config_entry(name, value)
    providers = list(map(tuple, settings["options"]["providers"]))
    session = onnxruntime.InferenceSession(str(path), options, providers, enable_fallback=0)
    names = [each["name"] for each in settings["inputs"]]
    places = {each.name: names.index(each.name) for each in session.get_inputs()}
    return lambda arrays: session.run(None, {name: arrays[place] for name, place in places.items()})


def open_openvino(path: Path, settings: Settings) -> Callable[[Arrays], Arrays]:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    properties = {**settings["options"], "INFERENCE_NUM_THREADS": settings["threads"]}
    model = openvino.Core().compile_model(path, "CPU", properties)
    request, names = model.create_infer_request(), [each["name"] for each in settings["inputs"]]
    places = [next(names.index(name) for name in port.names if name in names) for port in model.inputs]
    return lambda arrays: list(request.infer([arrays[at] for at in places], share_inputs=True).values())


def open_torch(path: Path, settings: Settings) -> Callable[[Arrays], Arrays]:
    """A package of AOTInductor, or a pickled model that runs in eager or under torch.compile."""
    import torch

    options = settings["options"]
    torch.set_num_threads(settings["threads"])
    if settings["device"] == "cuda" and options["tf32"] is not None:
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = options["tf32"]
    torch.backends.mha.set_fastpath_enabled(options["attention_fast_path"])
    if settings["runtime"] == "aoti":
        import torch._inductor

        model = torch._inductor.aoti_load_package(path)
    elif options["compile"]:
        import torch._dynamo

        torch._dynamo.config.recompile_limit += len(settings["files"])
        model = torch.load(path, weights_only=False)(functools.partial(torch.compile, **options["compile"]))
    else:
        model = torch.load(path, weights_only=False)(None)

    def as_tensor(array: numpy.ndarray, port: Settings) -> torch.Tensor:
        layout = torch.channels_last if port["channels_last"] else torch.contiguous_format
        return torch.tensor(array).to(settings["device"], getattr(torch, port["dtype"]), memory_format=layout)

    def run(arrays: Arrays) -> Arrays:
        with torch.set_grad_enabled(options["grad"]):
            outputs = model(list(map(as_tensor, arrays, settings["inputs"])))
        return [
            (each.float() if each.dtype == torch.bfloat16 else each).numpy(force=True) for each in outputs
        ]

    return run


OPENERS = {
    "onnxruntime": open_onnxruntime,
    "openvino": open_openvino,
    "aoti": open_torch,
    "torch": open_torch,
}

POOLINGS: dict[str, Callable[[numpy.ndarray], numpy.ndarray]] = {
    "cls_token": lambda states: states[0],
    "lasttoken": lambda states: states[-1],
    "mean_tokens": lambda states: states.mean(0),
    "max_tokens": lambda states: states.max(0),
}


def numpy_type(port: Settings) -> str:
    return str(port["dtype"]).replace("bfloat16", "float32")


def resized(shape: Sequence[int], axis: int | None, size: int) -> tuple[int, ...]:
    return tuple(size if at == axis else own for at, own in enumerate(shape))


class Model:
    """One replica. Keywords take the place of those in settings.json, as in `Model(threads=4)`."""

    def __init__(self, **changes: Any) -> None:
        self.settings = settings = read_settings(**changes)
        os.environ.update(settings["variables"])
        self.inputs, self.tokenizer = settings["inputs"], None
        self._batch_axis = 0 if settings["can_batch"] else None
        if settings["has_tokenizer"]:
            import tokenizers

            self.tokenizer = tokenizers.Tokenizer.from_file(str(FOLDER / "tokenizer.json"))
        paths = {each["path"] for each in settings["files"]}
        self._runs = {path: OPENERS[settings["runtime"]](FOLDER / path, settings) for path in paths}
        self._file_for = functools.cache(self._choose_file)

    def __call__(self, requests: Sequence[Any]) -> list[Answer]:
        """Those that can share a batch do."""
        if not isinstance(requests, list):
            raise TypeError("give a list of requests, as in model([request])")
        encoded, groups, answers = (
            list(map(self.encode, requests)),
            dict[Any, list[int]](),
            dict[int, Answer](),
        )
        for number, arrays in enumerate(encoded):
            alike = self._shapes([each.shape for each in arrays], 0, 0)
            groups.setdefault(alike if self.settings["can_batch"] else number, []).append(number)
        for numbers in groups.values():
            answers.update(zip(numbers, self._answer_together([encoded[number] for number in numbers])))
        return [self._with_embedding(answers[number], arrays) for number, arrays in enumerate(encoded)]

    def _with_embedding(self, answer: Answer, arrays: Arrays) -> Answer:
        if not (pooling := self.settings["pooling"]):
            return answer
        states = next(iter(answer.values()))
        given = dict(zip((port["name"] for port in self.inputs), arrays))
        masks = given.get("attention_mask", numpy.ones(states.shape[:2])) > 0
        embedding = numpy.stack([POOLINGS[pooling["mode"]](own[mask]) for own, mask in zip(states, masks)])
        if pooling["normalize"]:
            embedding = embedding / numpy.linalg.norm(embedding, axis=1, keepdims=True)
        return {"embedding": embedding, **answer}

    def encode(self, request: Any) -> Arrays:
        parts = request if isinstance(request, (tuple, list)) else [request]
        names = [port["name"] for port in self.inputs]
        if self.tokenizer and isinstance(parts[0], str):
            tokens = self.tokenizer.encode(*parts)
            fields = {"attention_mask": tokens.attention_mask, "token_type_ids": tokens.type_ids}
            parts = [[fields.get(name, tokens.ids)] for name in names]
        elif isinstance(request, Mapping):
            # An input that was dropped in silence, such as token_type_ids, would change the answer.
            parts = [request[name] for name in names] if request.keys() == set(names) else []
        if len(parts) != len(names):
            raise ValueError(f"a request has these inputs, and no others: {', '.join(names)}")
        arrays = [numpy.asarray(part, numpy_type(port)) for part, port in zip(parts, self.inputs)]
        for array, port in zip(arrays, self.inputs):
            # Requests are joined along their first axis, which would mix samples that lack it.
            if self.settings["can_batch"] and array.ndim != len(port["shape"]):
                like = (1, *port["shape"][1:])
                raise ValueError(f"{port['name']} has the shape {array.shape}: give it one like {like}")
        return arrays

    def example(self, rows: int | None = None, length: int | None = None) -> Arrays:
        """A request of ones."""
        shapes = [port["shape"] for port in self.inputs]
        shapes = list(
            self._shapes(shapes, rows or shapes[0][0], length or self._length(shapes)) if rows else shapes
        )
        return [numpy.ones(shape, numpy_type(port)) for shape, port in zip(shapes, self.inputs)]

    def warm_up(self) -> None:
        """So that no real request waits for a compiler."""
        sizes = {1, min(2, self.settings["max_batch"]), self.settings["max_batch"]}
        for rows in sorted(sizes) if self.settings["can_batch"] else [None]:
            for length in self.settings["warm_up_lengths"] or [None]:
                self([self.example(rows, length)])

    def _length(self, shapes: Sequence[Sequence[int]]) -> int:
        axes = (port["length_axis"] for port in self.inputs)
        return max((shape[axis] for shape, axis in zip(shapes, axes) if axis is not None), default=0)

    def _shapes(self, shapes: Sequence[Sequence[int]], rows: int, length: int) -> Shapes:
        return tuple(
            resized(resized(shape, self._batch_axis, rows), port["length_axis"], length)
            for shape, port in zip(shapes, self.inputs)
        )

    def _allows(self, file: Settings, shapes: Shapes) -> bool:
        """No runtime checks what torch assumed while it exported the file."""
        for shape, ranges in zip(shapes, file["sizes"] or []):
            if len(shape) != len(ranges) or not all(
                a <= size <= (b or size) for size, (a, b) in zip(shape, ranges)
            ):
                return False
        names = {port["name"]: SimpleNamespace(shape=shape) for port, shape in zip(self.inputs, shapes)}
        return all(eval(condition, {"math": math}, names) for condition in file["conditions"])

    def _choose_file(self, shapes: Shapes) -> tuple[str, Shapes]:
        """That which takes these inputs with the least padding, and the shapes that it then gets."""
        rows, length, choices = shapes[0][0] if self.settings["can_batch"] else 1, self._length(shapes), []
        for file in self.settings["files"]:
            own_rows, least = rows, length
            if file["sizes"]:
                least = max(length, self._length([[low for low, _ in each] for each in file["sizes"]]))
                if self.settings["can_batch"]:
                    low, high = file["sizes"][0][0]
                    own_rows = min(max(rows, low), high or max(rows, low))
            tried = (self._shapes(shapes, own_rows, least + extra) for extra in range(MOST_EXTRA_PADDING))
            if fitting := next((each for each in tried if self._allows(file, each)), None):
                served = min(rows, own_rows)
                choices.append(
                    (own_rows * max(self._length(fitting), 1) / served, -served, file["path"], fitting)
                )
        if not choices:
            raise ValueError(
                f"no file takes inputs of the shapes {list(shapes)}: see `files` in settings.json"
            )
        return min(choices)[2:]

    def _padded(self, arrays: Arrays, length: int) -> Arrays:
        def padded(array: numpy.ndarray, port: Settings) -> numpy.ndarray:
            if (shape := resized(array.shape, port["length_axis"], length)) == array.shape:
                return array
            whole = numpy.full(shape, port["padding"], array.dtype)
            whole[tuple(map(slice, array.shape))] = array
            return whole

        return list(map(padded, arrays, self.inputs))

    def _cut(self, outputs: Arrays, length: int) -> Arrays:
        return [
            array[tuple(slice(length if axis in port["length_axes"] else None) for axis in range(array.ndim))]
            for array, port in zip(outputs, self.settings["outputs"])
        ]

    def _run(self, arrays: Arrays) -> Arrays:
        """A file with a fixed batch size gets its rows in parts, and the last part is filled up."""
        given = tuple(each.shape for each in arrays)
        path, shapes = self._file_for(given)
        rows, taken = (given[0][0], shapes[0][0]) if self.settings["can_batch"] else (0, 0)
        part = arrays if rows == taken else [each[numpy.arange(taken) % rows] for each in arrays]
        outputs = self._cut(self._runs[path](self._padded(part, self._length(shapes))), self._length(given))
        if rows <= taken:
            return outputs if rows == taken else [each[:rows] for each in outputs]
        return list(map(numpy.concatenate, zip(outputs, self._run([each[taken:] for each in arrays]))))

    def _answer_together(self, requests: list[Arrays]) -> list[Answer]:
        names = [port["name"] for port in self.settings["outputs"]]
        if not self.settings["can_batch"]:
            return [dict(zip(names, self._run(requests[0])))]
        lengths = [self._length([each.shape for each in arrays]) for arrays in requests]
        batch = list(map(numpy.concatenate, zip(*(self._padded(each, max(lengths)) for each in requests))))
        rows, most = len(batch[0]), self.settings["most_rows"]
        parts = [self._run([each[start : start + most] for each in batch]) for start in range(0, rows, most)]
        ends = numpy.cumsum([len(arrays[0]) for arrays in requests])[:-1]
        by_request = zip(*(numpy.split(numpy.concatenate(each), ends) for each in zip(*parts)))
        return [dict(zip(names, self._cut(list(own), length))) for own, length in zip(by_request, lengths)]


class Waiting(NamedTuple):
    request: Any
    future: Future[Answer]
    since: float


def problem_at_start(line: Connection) -> str:
    try:
        return line.recv_bytes().decode()
    except (EOFError, ConnectionError):
        return "its process ended"


class Server:
    """Replicas, each in a process with cores of its own, that take requests from one queue.

    A free replica takes `max_batch` requests, or as many as there are once the oldest has waited `wait_ms`.
    `on_batch` is then told the replica's number and the futures that it has answered.
    A replica that dies fails its batch, and is started again.
    """

    def __init__(
        self, on_batch: Callable[[int, list[Future[Answer]]], None] | None = None, **changes: Any
    ) -> None:
        settings = read_settings(**changes)
        self.max_batch, self.wait_ms, self._on_batch = settings["max_batch"], settings["wait_ms"], on_batch
        self._queue: queue.SimpleQueue[Waiting | None] = queue.SimpleQueue()
        self._gathering, self._is_closed = threading.Lock(), False
        self._settings, self._changes = settings, changes
        self.processes: dict[int, subprocess.Popen[bytes]] = {}
        self._threads: list[threading.Thread] = []
        lines = list(map(self._start, range(settings["replicas"])))
        if problem := next(filter(None, map(problem_at_start, lines)), ""):
            for process in self.processes.values():
                process.kill()
            self.close()
            raise RuntimeError(f"a replica could not start: {problem}")
        for number, line in enumerate(lines):
            self._threads.append(threading.Thread(target=self._feed, args=(number, line), daemon=True))
            self._threads[-1].start()

    def _start(self, number: int) -> Connection:
        threads, (ours, theirs) = str(self._settings["threads"]), socket.socketpair()
        variables = {**self._settings["variables"], "OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads}
        task = json.dumps([theirs.fileno(), number, self._changes])
        with theirs:
            command = [sys.executable, str(FOLDER / "load.py"), "--replica", task]
            self.processes[number] = subprocess.Popen(
                command, env={**os.environ, **variables}, pass_fds=[theirs.fileno()]
            )
        return Connection(ours.detach())

    def _restart(self, number: int, line: Connection) -> Connection:
        """If it cannot start, its next batch fails too, and it is tried again."""
        line.close()
        self.processes[number].kill()
        self.processes[number].wait()
        problem_at_start(line := self._start(number))
        return line

    def submit(self, request: Any) -> Future[Answer]:
        if self._is_closed:
            raise RuntimeError("this server is closed")
        if isinstance(request, (tuple, Mapping)):  # a replica does not know the caller's own classes
            request = dict(request) if isinstance(request, Mapping) else tuple(request)
        self._queue.put(waiting := Waiting(request, Future(), time.perf_counter()))
        return waiting.future

    def _gather(self) -> list[Waiting]:
        """Empty once the server is closed."""
        batch: list[Waiting] = []
        with self._gathering, contextlib.suppress(queue.Empty):
            while len(batch) < self.max_batch:
                left_s = max(batch[0].since + self.wait_ms / 1000 - time.perf_counter(), 0) if batch else None
                if (waiting := self._queue.get(timeout=left_s)) is None:
                    self._queue.put(None)  # for the other replicas
                    break
                if waiting.future.set_running_or_notify_cancel():
                    batch.append(waiting)
        return batch

    def _feed(self, number: int, line: Connection) -> None:
        while batch := self._gather():
            has_ended = False
            try:
                line.send_bytes(pickle.dumps([each.request for each in batch]))
                answers = pickle.loads(line.recv_bytes())
            except (EOFError, OSError):
                answers, has_ended = [RuntimeError(f"replica {number} has ended")] * len(batch), True
            except Exception as error:  # a request that cannot be pickled
                answers = [error] * len(batch)
            if self._on_batch:
                self._on_batch(number, [each.future for each in batch])
            for (_, future, _), answer in zip(batch, answers):
                (future.set_exception if isinstance(answer, Exception) else future.set_result)(answer)
            if has_ended:
                line = self._restart(number, line)
        line.close()

    def close(self) -> None:
        """Once all requests have their answers."""
        self._is_closed = True
        self._queue.put(None)
        for thread in self._threads:
            thread.join()
        for process in self.processes.values():
            process.wait()

    def __enter__(self) -> Server:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def answers_or_errors(model: Model, requests: list[Any]) -> Sequence[Answer | Exception]:
    """A bad request costs only itself."""
    try:
        return model(requests)
    except Exception as error:
        if len(requests) > 1:
            return [answers_or_errors(model, [each])[0] for each in requests]
        return [ValueError(f"{type(error).__name__}: {error}")]


def run_replica(descriptor: int, number: int, changes: Settings) -> None:
    settings = read_settings(**changes)
    if settings["pin_cores"] and hasattr(os, "sched_setaffinity"):
        cores, threads = sorted(os.sched_getaffinity(0), reverse=True), settings["threads"]
        os.sched_setaffinity(0, {cores[(number * threads + each) % len(cores)] for each in range(threads)})
    line = Connection(descriptor)
    try:
        model = Model(**changes)
        model.warm_up()
    except Exception as error:
        traceback.print_exc()
        return line.send_bytes(f"{type(error).__name__}: {error}".encode())
    gc.freeze()  # a collection that walks all that was imported would stall a request
    with contextlib.suppress(EOFError, ConnectionError):
        line.send_bytes(b"")
        while True:
            line.send_bytes(pickle.dumps(answers_or_errors(model, pickle.loads(line.recv_bytes()))))


def main(words: list[str]) -> None:
    if words[:1] == ["--replica"]:
        return run_replica(*json.loads(words[1]))
    model = Model()
    for name, output in model([tuple(words) or model.example()])[0].items():
        print(name, output.shape, *([output.ravel()] if words else []))


if __name__ == "__main__":
    main(sys.argv[1:])
