# Each cell is a Slurm job with a TPU host to itself. docs/cluster.md has the details.
executor: slurm
jobs: 50 # in the queue at once
latency-wait: 60 # seconds for a shared file system to show a node's files
slurm-requeue: true # after pre-emption or a lost node
default-resources:
  # Edit these.
  slurm_partition: tpu
  # slurm_account: my_account
  # tpu_type: v6e-4 # only checked: a slice of several hosts is refused
  gres: "tpu:1" # or tpu:TYPE:CHIPS; delete it where TPUs are only a partition
  # cpu_partition: cpu # for references, which need no TPU; by default the cluster's default partition

  benchgrid_device: tpu
  cpus_per_task: 2 # unless threads= is set
  mem_mb: 8000 # at least; a large model asks for more
