"""Loads a shipped folder as its user would, with nothing of benchgrid's: FOLDER TEXTS RATE SECONDS.

Prints the median and the 99th percentile of the latencies, in milliseconds.
"""

import asyncio
import random
import statistics
import sys
import time
from pathlib import Path
from typing import Any


async def latencies(server: Any, requests: list[list[str]], rate: float, seconds: float) -> list[float]:
    start = time.monotonic()

    async def one(arrival: float) -> float:
        await asyncio.wrap_future(server.submit(random.choice(requests)))
        return time.monotonic() - arrival

    tasks, arrival = [], start
    while (arrival := arrival + random.expovariate(rate)) < start + seconds:
        await asyncio.sleep(arrival - time.monotonic())
        tasks.append(asyncio.create_task(one(arrival)))
    return await asyncio.gather(*tasks)


if __name__ == "__main__":
    folder, texts, rate, seconds = sys.argv[1:]
    sys.path.insert(0, folder)
    from load import Server

    lines = [line.split("\t") for line in Path(texts).read_text().splitlines()]
    with Server() as server:
        found = asyncio.run(latencies(server, lines, float(rate), float(seconds)))
    print(1000 * statistics.median(found), 1000 * statistics.quantiles(found, n=100)[-1])
