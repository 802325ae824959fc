# Every key of the config, with its default. Override one with --config KEY=VALUE, or several with --configfile FILE.
# On the command line a list may be typed as a,b. docs/config-keys.md is generated from the comments below.

## Which cells to measure

# The set of models: `torchbench`, `huggingface`, `timm`, `kernelbench`, or the path of your own suite file.
suite: torchbench
# A checkout of pytorch/benchmark. Its models then replace the built-in TorchBench models.
torchbench_dir:
# A checkout of ScalingIntelligence/KernelBench, which `suite=kernelbench` needs.
kernelbench_dir:
# A folder of kernels that were generated for KernelBench's problems.
candidates:
# PyTorch's own files of settings and lists of models, such as `torchbench.yaml`, to apply to the suite.
pytorch_files: []
# The models to measure, as names, globs, tags or `all`. If this is empty, the models with the tag `quick` are
# measured, or all models if the suite has no such tag.
models:
# Models to leave out, written in the same way as `models`.
exclude: []
# The ways to run each model. Besides the default ones there are `aoti`, `onnxruntime`, `openvino`, and every
# backend that `torch.compile` knows.
backends: [eager, inductor, lazy, openxla]
# The number formats to run in. The others are `tf32`, `fp16`, `amp`, `int8`, `int8_weights`, `int4_weights`,
# `default` and `native`.
precisions: [fp32, bf16]
# `eval` measures inference, and `train` measures a whole training step.
modes: [eval]
# Where the cells run: `cpu`, `cuda`, `tpu`, `torch_tpu`, or a device from `define`. `auto` uses what the host has.
device: auto
# Named sets of options to try, either built in or from `define`. `base` changes nothing.
variants: [base]
# The Python environments in which cells run: `current`, `previous` (torch 2.8), `latest` (a newer torch, without
# XLA), `xla` (for XLA's cells only), `tpu`, `torch_tpu`, `git:REVISION`, or an env from `define`.
envs: [current]
# The batch sizes to try. If this is empty, each model uses its own.
batch_sizes:
# Rules for cells to skip, in addition to the suite's rules. A rule has any of a cell's fields, and a `reason`.
skip: []
# If this is `true`, the cells that rules would skip are tried anyway.
no_skip: false
# A model that needs more memory than this is skipped. If this is empty, the memory of this host's device is used.
device_memory_mb:
# `K/N` runs only every Nth model, starting with the Kth, so that N machines can share the work.
shard:

## How a cell is measured

# How much is measured. `counts` runs each cell, proves that it ran as named, and counts its graphs. `accuracy`
# also checks its answers. `time` also times it.
measure: time
# How many times each cell is compiled from empty caches. Each compile is timed in two fresh processes, so more
# replicates give narrower intervals.
replicates: 1
# The largest number of steps that are timed for one replicate of a cell.
steps: 1000
# The largest number of seconds that the timed steps of one replicate of a cell may take.
budget: 10
# A cell takes only as many turns as it needs to give its speed-up to within this percentage. By default it is 3.
# If you set `steps` or `budget` and leave this empty, every cell is timed until it reaches one of those two limits.
uncertainty:
# How many training steps in a row have their losses and weight updates checked.
check_steps: 3
# The seconds that one process may take. Time spent waiting for other cells does not count.
timeout: 1800
# A process that grows past this size is ended, and its cell gets the status `oom`.
memory_limit_mb:
# The number of cores for each cell. If this is empty, a cell gets all the cores that benchgrid may use.
# With several counts, such as `1,2,4`, each cell is measured at each of them.
threads:
# How many cells may compile side by side on one GPU. Each is still timed alone.
cells_per_device: 1
# The seed from which weights and inputs are made.
seed: 0
# If this is `true`, the GPU's clocks and the CPU's governor are fixed during timing. That needs root.
lock_clocks: false
# If this is `true`, each cell also runs under the profiler, in a pass that is not timed.
profile: false
# What to save beside each cell's log: `fx`, `inductor`, `hlo`, `stablehlo`, `outputs`, `artifact` or `all`.
dump: []

## A cell's environment variables

# Rules that set variables for some cells, such as `{when: {precision: bf16}, env: {NAME: value}}`.
variables: []
# Names or globs of torch's and XLA's variables that cells should inherit from your shell. Others are dropped.
pass_env: []
# If this is `false`, benchgrid does not set `PJRT_DEVICE`, the thread counts or the heap's options for you.
auto_env: true

## Comparing two things

# `A,B` compares two variants, envs, backends or precisions by timing them in turns, as in `git:main,current`.
# You need not list them under their own key as well.
compare:
# A change in step time that is smaller than this percentage is called the same.
threshold: 2
# The seconds that may be spent on timing one pair. A pair is timed again and again in fresh processes. Without a
# verdict it gets at least four such repeats, even if they take longer. By default 60, or 30 against a git revision.
compare_budget:
# With `rounds`, both sides are alive and take short turns. With `processes`, only one side is alive at a time.
alternate: rounds

## What is expected

# What the run is judged against: a baseline file, another run's folder, `previous` (the last good run in the
# history) or `none`. If this is empty, `baselines/SUITE-DEVICE.csv` is used if it exists.
baseline:
# The metrics whose change fails a run. A baseline file can hold `status`, `accuracy` and `graph_breaks`, and also
# five counts that you may add here: `graphs`, `recompiles`, `fallbacks`, `transfers_per_step` and
# `executions_per_step`. The other metrics need a stored run to compare with.
gate: [status, accuracy, graph_breaks, answers, step_ms, compile_s, peak_mem_mb, kernels_per_step, flops_per_step, allocated_bytes_per_step]
# Rules, written like those of `skip`, for cells whose changes never fail the run.
flaky: []
# Which failed cells the next call runs again. `unexpected` leaves out the failures that the baseline expects, and
# `failed` runs those too.
retry: unexpected
# If this is `true`, `update_baseline` may record a time-out or a lost job as the expected outcome.
accept_lost: false
# The name of the CI artifact that holds the run. With it, a failed gate prints how to fetch and accept the run.
artifact:
# The command that such a message gives for fetching the artifact.
fetch_command: gh run download $GITHUB_RUN_ID --pattern '{artifact}*' --dir {folder}

## On a cluster

# How many cells of a small model share one submitted job. Each still has a process of its own.
cells_per_job: 1
# How many more times a job is tried after a fault that may pass, such as a lost node or too little memory.
retries: 2

## History

# A folder to which each run is added, so that trends can be drawn.
history:
# The name of this run in the history.
label:
# If this is `true`, everything is measured anew, references too, and the old records are kept in `earlier/`.
# Leave it out when you resume an interrupted call.
fresh: false
# In a history's trends, a cell that has no control is compared with the `oldest` or the `latest` run.
trend_reference: oldest

## Serving an entry's traffic

# Rules for the ways in which cells are put under load, such as `{threads: 1, replicas: 2, max_batch: 8, wait_ms: 5}`.
# A rule may have lists, and a `when`. If this is empty, each cell of an entry with `traffic` is served with its own
# threads and batch size, by as many replicas as there are cores for.
# If you give rules, the load test runs even with `measure=accuracy`.
serving: []
# The seconds of load that each of those deployments gets.
load_budget: 40

## Results

# Bounds that a cell must meet to be advised for deployment: `latency_ms`, `memory_mb`, `error`, `quality`,
# `first_token_ms` and `next_token_ms`. For an entry with `traffic`, `latency_ms` bounds the 99th percentile under load.
limits: {}
# If this is `false`, no files are drawn in `plots/`, which saves a few seconds.
plots: true
# The backend that speed-ups are measured against. If this is empty it is `eager`, or `lazy` on a TPU.
speedup_over:
# The folder that holds runs. This run is written to `RESULTS/RUN`.
results: results
# The name of this run's folder. If this is empty, the suite's name is used.
run:

## Your own definitions

# Your own `variants`, `envs`, `backends`, `precisions` and `devices`, each by name.
define: {}
