"""The rates at which 99% of requests keep to a limit, by queueing theory. Times are in service times."""

import math
from collections.abc import Callable

from scipy.optimize import brentq


def late_with_exponential_service(load: float, limit: float, replicas: int) -> float:
    """M/M/c: the share of requests that take longer than the limit, by Erlang's C formula."""
    offered, draining = load * replicas, replicas * (1 - load)
    waiting = offered**replicas / math.factorial(replicas) / (1 - load)
    waits = waiting / (waiting + sum(offered**n / math.factorial(n) for n in range(replicas)))
    after_waiting = (draining * math.exp(-limit) - math.exp(-draining * limit)) / (draining - 1)
    return (1 - waits) * math.exp(-limit) + waits * after_waiting


def late_with_fixed_service(load: float, limit: float) -> float:
    """M/D/1, by Erlang's formula for the waiting time."""
    gaps = [load * (n - (limit - 1)) for n in range(math.floor(limit - 1) + 1)]
    return 1 - (1 - load) * sum(gap**n / math.factorial(n) * math.exp(-gap) for n, gap in enumerate(gaps))


def highest_load(late: Callable[[float], float]) -> float:
    return float(brentq(lambda load: late(load) - 0.01, 1e-4, 0.9999))
