"""The table of environment variables that change what torch and XLA do.

It decides what is dropped from the user's shell, drives the warnings, and is docs/variables.md.
"""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple


class Variable(NamedTuple):
    meaning: str
    default: str = "unset"
    state: Literal["current", "deprecated", "dead"] = "current"
    advice: str = ""


OFF = "0"
USE_BF16, USE_FP16 = "Use precisions=bf16.", "Use precisions=fp16."
USE_TF32 = "Use precisions=fp32 or tf32."
VARIABLES = {
    "PJRT_DEVICE": Variable("The device that torch_xla opens. Set from `device`.", "a TPU, else the CPU"),
    "PJRT_NPROC": Variable("Size of XLA's CPU thread pools. Set from `threads`.", "the usable cores"),
    "NPROC": Variable("Read in place of PJRT_NPROC when that is unset."),
    "PJRT_CPU_ASYNC_CLIENT": Variable("XLA's CPU device runs behind the Python thread.", "1"),
    "CPU_NUM_DEVICES": Variable("How many devices XLA makes of a CPU. Set from a variant's `devices`.", "1"),
    "XLA_FLAGS": Variable("Flags of the XLA compiler. An unknown one ends the process."),
    "TPU_LIBRARY_PATH": Variable("Another libtpu than the installed one."),
    "LIBTPU_INIT_ARGS": Variable("Flags of the TPU compiler, to which torch_xla adds its own."),
    "XLA_USE_BF16": Variable(
        "Stores fp32 as bf16 while tensors report float32.", OFF, "deprecated", USE_BF16
    ),
    "XLA_DOWNCAST_BF16": Variable("Stores fp32 as bf16, and fp64 as fp32.", OFF, "deprecated", USE_BF16),
    "XLA_USE_FP16": Variable("Once stored fp32 as fp16.", OFF, "dead", USE_FP16),
    "XLA_DOWNCAST_FP16": Variable("Once stored fp32 as fp16, and fp64 as fp32.", OFF, "dead", USE_FP16),
    "XLA_USE_32BIT_LONG": Variable("Stores int64 as int32.", OFF, "deprecated", "Cast the tensors instead."),
    "XLA_STABLEHLO_COMPILE": Variable("Converts HLO to StableHLO before compiling.", OFF),
    "XLA_NO_SPECIAL_SCALARS": Variable("Passes the scalars 0 and 1 as data, not as constants.", OFF),
    "XLA_DISABLE_FUNCTIONALIZATION": Variable("Traces in-place operators and views as they are.", OFF),
    "XLA_USE_EAGER_DEBUG_MODE": Variable("Runs each operator alone, which makes a cell invalid.", OFF),
    "XLA_COMPILATION_CACHE_SIZE": Variable("Compiled graphs kept in memory.", "2048"),
    "XLA_PERSISTENT_CACHE_PATH": Variable(
        "Keeps compiled graphs on disk.", advice="With a warm cache, compile_s is not a compile time."
    ),
    "XLA_THREAD_POOL_SIZE": Variable("Size of torch_xla's own host thread pool.", "the host's cores"),
    "XLA_SAVE_TENSORS_FILE": Variable(
        "Appends every executed graph to a file.", advice="It writes inside timed steps; use dump=hlo."
    ),
    "XLA_SAVE_TENSORS_FMT": Variable("Format of that file: text, hlo, dot or stablehlo.", "text"),
    "PT_XLA_DEBUG": Variable(
        "Explains every compilation and execution.", OFF, advice="It slows timed steps."
    ),
    "PT_XLA_DEBUG_LEVEL": Variable("1 explains compilations, 2 also executions.", OFF),
    "OMP_NUM_THREADS": Variable("Threads of torch's CPU kernels. Set from `threads`.", "the host's cores"),
    "MKL_NUM_THREADS": Variable("Threads of MKL. Set from `threads`.", "the host's cores"),
    "ATEN_CPU_CAPABILITY": Variable("The instruction set of torch's and Inductor's CPU kernels.", "the best"),
    "TORCHDYNAMO_DISABLE": Variable("Turns torch.compile off, which makes a cell invalid.", OFF),
    "TORCH_COMPILE_DISABLE": Variable("The same as TORCHDYNAMO_DISABLE.", OFF),
    "TORCHDYNAMO_SUPPRESS_ERRORS": Variable("Runs in eager what fails to compile; the cell is invalid.", OFF),
    "TORCHINDUCTOR_CACHE_DIR": Variable(
        "Inductor's disk cache. Each cell gets an empty one.",
        "a temporary folder",
        advice="With a warm cache, compile_s is not a compile time.",
    ),
    "TORCHINDUCTOR_FORCE_DISABLE_CACHES": Variable("Turns all of Inductor's caches off.", OFF),
    "TORCHINDUCTOR_FREEZING": Variable("Folds weights into the graph in eval.", OFF),
    "TORCHINDUCTOR_MAX_AUTOTUNE": Variable("Times candidate kernels while compiling.", OFF),
    "TORCHINDUCTOR_CUDAGRAPHS": Variable("Runs Inductor's graphs as CUDA graphs.", OFF),
    "TORCHINDUCTOR_CUDAGRAPH_OR_ERROR": Variable("Raises where a CUDA graph would be skipped.", OFF),
    "TORCH_WARM_POOL": Variable("Starts Triton's compile workers before they are needed. 0 on a CPU.", "1"),
    "TORCH_DEVICE_BACKEND_AUTOLOAD": Variable(
        "Loads devices' plugins with torch. 0 in a TPU's reference.", "1"
    ),
    "TORCH_LOGS": Variable("Turns on torch's logs, by topic."),
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": Variable("Starts with TF32 matmuls on.", OFF, advice=USE_TF32),
    "NVIDIA_TF32_OVERRIDE": Variable("Forbids TF32 in NVIDIA's libraries, unseen by torch.", advice=USE_TF32),
    "CUDA_LAUNCH_BLOCKING": Variable("Waits for every kernel.", OFF, advice="It slows timed steps."),
    "PYTORCH_CUDA_ALLOC_CONF": Variable("Options of the CUDA memory allocator."),
    "LD_PRELOAD": Variable("Loads another allocator or OpenMP runtime."),
    "MALLOC_TRIM_THRESHOLD_": Variable(
        "Free memory that glibc keeps. All of it, in a timed CPU cell.", "adapts"
    ),
    "MALLOC_MMAP_MAX_": Variable("Blocks that glibc maps apart. None, in a timed CPU cell.", "65536"),
    "MALLOC_ARENA_MAX": Variable(
        "How many heaps threads share. One, while XLA is timed on a CPU.", "8 for each core"
    ),
    "MALLOC_TOP_PAD_": Variable("Spare room in glibc's heaps. 64 MB, in a timed CPU cell.", "128 kB"),
    "THP_MEM_ALLOC_ENABLE": Variable(
        "Puts large CPU tensors on huge pages. Set where nothing is timed.", OFF
    ),
    "PYTHONOPTIMIZE": Variable("Removes assertions, torch's included.", OFF),
    "PYTHONHASHSEED": Variable("Fixes the order of sets. Set to 0.", "random"),
}

# Whole families change a cell, whether or not the table knows each member.
PREFIXES = (
    *("XLA_", "PT_XLA_", "PJRT_", "LTC_", "TORCH_", "TORCHDYNAMO_", "TORCHINDUCTOR_", "PYTORCH_"),
    *("INDUCTOR_", "AOT_", "TRITON_", "ATEN_", "OMP_", "GOMP_", "KMP_", "MKL_", "MKLDNN_", "DNNL_"),
    *("ONEDNN_", "CUBLAS_", "CUBLASLT_", "CUDNN_", "MALLOC_", "TIMM_"),
)
# These say where things are, or how torch was built.
HARMLESS = {"TORCH_HOME", "TORCH_EXTENSIONS_DIR", "TORCH_CUDA_ARCH_LIST", "PYTORCH_VERSION", "CUDNN_VERSION"}
# These say where and in which terminal or job a process runs, and differ between two calls of one command.
OF_THE_SESSION = re.compile(
    r"(BENCHGRID|SLURM|SNAKEMAKE|SSH|XDG|LC|PYTEST|GITHUB|CONDA|JPY|VSCODE|PYCHARM|TPU_VISIBLE|CUDA_VISIBLE)_"
    r"|(PATH|HOME|(OLD)?PWD|TMP(DIR)?|TEMP|USER(NAME)?|LOGNAME|LNAME|HOSTNAME|SHELL|(COLOR)?TERM(_PROGRAM)?"
    r"|COLUMNS|LINES|LANG(UAGE)?|DISPLAY|CI|(NO|FORCE)_COLOR|VIRTUAL_ENV|PYTHONPATH|\w+_NUM_THREADS|_"
    r"|SHLVL|TMUX(_PANE)?|STY|WINDOW(ID)?)$"
)


def is_of_the_session(name: str) -> bool:
    return bool(OF_THE_SESSION.match(name))


def changes_a_cell(name: str) -> bool:
    return name in VARIABLES or (name.startswith(PREFIXES) and name not in HARMLESS)


def warnings_for(variables: Mapping[str, str]) -> Iterator[str]:
    """What a user should know about the variables that their config sets."""
    for name, value in variables.items():
        known = VARIABLES.get(name)
        if known is None:
            for close in difflib.get_close_matches(name, VARIABLES, n=1, cutoff=0.9):
                yield f"{name} is not a variable that we know. Did you mean {close}?"
        elif known.state == "dead":
            yield f"{name} does nothing in torch_xla 2.9. {known.advice}"
        elif known.state == "deprecated":
            yield f"{name} is deprecated. {known.advice}"
        elif known.advice:
            yield f"{name} is set. {known.advice}"
        if name.startswith("XLA_") and value in ("True", "TRUE", "yes", "on"):
            yield f"{name}={value} counts as false in torch_xla. Write 1."
        if name == "XLA_FLAGS" and "--xla_dump_to" in value:
            yield "--xla_dump_to is ignored: the proof of precision needs that dump. Use dump=hlo."
        if name == "XLA_FLAGS" and any(not flag.startswith("--") for flag in value.split()):
            yield f"XLA_FLAGS={value}: XLA stops at the first word without dashes. Start each with --."
