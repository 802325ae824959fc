"""Why a process ended without a result."""

import re
import signal

from benchgrid.core.host import read_system_file
from benchgrid.core.ranks import LOST_A_PEER
from benchgrid.core.record import OUT_OF_MEMORY, Record
from benchgrid.core.text import one_line

# The fatal messages of XLA, the C++ runtime and the dynamic loader.
FATAL = re.compile(r"^(?:F\d{4} .*?\] |.* F \S+:\d+\] |\s*what\(\):\s*|\w*Error: (?=.))(.+)$", re.MULTILINE)


def oom_kills() -> int:
    found = re.search(r"^oom_kill (\d+)", read_system_file("/proc/vmstat"), re.MULTILINE)
    return int(found[1]) if found else 0


def cause_of_death(exit_code: int, phase: str, log_tail: str, kernel_killed: bool) -> Record:
    if exit_code == -signal.SIGKILL and kernel_killed:
        return Record("oom", f"the kernel killed it for lack of memory while {phase}")
    if exit_code >= 0:
        how = f"its process exited with code {exit_code} and no result"
    else:
        names = {each.value: each.name for each in signal.Signals}
        how = f"its process was killed by {names.get(-exit_code, f'signal {-exit_code}')}"
    fatal_lines = [line for line in FATAL.findall(log_tail) if not LOST_A_PEER.search(line)][-1:]
    reason = one_line(": ".join([f"{how} while {phase}", *fatal_lines]))
    return Record("oom" if OUT_OF_MEMORY.search(reason) else "crash", reason)
