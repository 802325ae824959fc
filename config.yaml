# Every default. Override one with --config KEY=VALUE, or several with --configfile FILE.
# A list may be typed a,b. docs/config.md has the details.

# Which cells
suite: torchbench # torchbench, huggingface, timm, kernelbench, or a suite file's path
torchbench_dir: # a checkout of pytorch/benchmark, whose models then replace the built-in ones
kernelbench_dir: # a checkout of ScalingIntelligence/KernelBench, for suite=kernelbench
candidates: # a folder of kernels that were generated for its problems
pytorch_files: [] # PyTorch's own settings and model lists, such as torchbench.yaml
models: # names, globs, tags or all; by default the suite's quick tag if it has one, else all
exclude: [] # the same, taken away
backends: [eager, inductor, lazy, openxla] # also aoti, onnxruntime, openvino, or any backend that torch.compile knows
precisions: [fp32, bf16] # also tf32, fp16, amp, int8, int8_weights, int4_weights, default, native
modes: [eval] # eval, train
device: auto # auto, cpu, cuda, tpu, torch_tpu, or from define
variants: [base] # built in, or from define
envs: [current] # current, previous (torch 2.8), latest (a newer torch, no XLA), xla (for XLA's cells), tpu, torch_tpu, git:REVISION, or from define
batch_sizes: # by default each model's own
skip: [] # rules beside the suite's: any of a cell's fields, and a reason
no_skip: false # true tries the cells that rules skip
device_memory_mb: # models that need more are skipped; by default that of this host's device
shard: # K/N runs every Nth model, from the Kth

# How a cell is measured
measure: time # counts (status and graphs), accuracy (also the answers), time (also the timing)
replicates: 1 # cold compiles per cell, each timed in two fresh processes; more narrow the intervals
steps: 1000 # timed steps at most
budget: 10 # seconds of a cell's timed steps at most
uncertainty: # percent; a cell whose speed-up is known this well takes fewer turns. By default 2, or never if steps or budget is set
check_steps: 3 # train steps whose losses and updates are checked
timeout: 1800 # seconds per process
memory_limit_mb: # a process that grows past this ends as oom
threads: # cores per cell; by default all that this process may use
cells_per_device: 1 # more lets cells compile side by side on one GPU; each is still timed alone
seed: 0 # of weights and inputs
lock_clocks: false # true fixes GPU clocks and the CPU governor while timing; needs root
profile: false # true adds a profiled pass that is not timed
dump: [] # fx, inductor, hlo, stablehlo, outputs, artifact, or all

# A cell's environment variables
variables: [] # rules such as {when: {precision: bf16}, env: {NAME: value}}
pass_env: [] # torch and XLA variables to pass on from your shell, which are otherwise dropped
auto_env: true # false leaves PJRT_DEVICE and the thread counts for you to set

# Comparing two things in turns
compare: # A,B: two variants, envs, backends or precisions, such as git:main,current; it selects them too
threshold: 2 # percent; a smaller change in step time is called the same
compare_budget: 60 # seconds of rounds for a pair at most
alternate: rounds # or processes, where only one side is alive at a time

# What is expected
baseline: # a baseline file, a run's folder, previous (the history's last good run) or none; by default baselines/SUITE-DEVICE.csv if it exists
# What fails a run; all from answers on need a run's folder as the baseline.
# Also graphs, recompiles, fallbacks, transfers_per_step, executions_per_step.
gate: [status, accuracy, graph_breaks, answers, step_ms, compile_s, peak_mem_mb, kernels_per_step, flops_per_step, allocated_bytes_per_step]
flaky: [] # rules, like skip, for cells whose changes never fail the run
retry: unexpected # failed also reruns the failures that the baseline expects
accept_lost: false # true lets update_baseline accept a time-out or a lost job
artifact: # the name of the CI artifact that holds the run, for the message on how to accept
fetch_command: gh run download $GITHUB_RUN_ID --pattern '{artifact}*' --dir {folder} # for that message

# On a cluster
cells_per_job: 1 # so many of a small model's cells share a submission, each in its own process
retries: 2 # further tries after a transient fault, such as a lost node or too little memory

# History
history: # a folder in which runs accumulate
label: # this run's name there
fresh: false # true measures everything anew, and keeps the earlier records
trend_reference: oldest # or latest: the run that trends are relative to

# Results
limits: {} # for the advice on what to deploy: latency_ms, memory_mb, error, quality, first_token_ms, next_token_ms
plots: true # false draws none, which saves a few seconds
speedup_over: # a backend; by default eager, and lazy on a TPU
results: results # the run's folder is RESULTS/RUN
run: # by default the suite's name

# Your own variants, envs, backends, precisions and devices
define: {}
