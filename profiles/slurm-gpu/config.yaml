# Each cell is a Slurm job with one GPU. docs/cluster.md has the details.
executor: slurm
jobs: 50 # in the queue at once
latency-wait: 60 # seconds for a shared file system to show a node's files
slurm-requeue: true # after pre-emption or a lost node
default-resources:
  # Edit these three.
  slurm_partition: gpu
  # slurm_account: my_account
  # gpu_model: a100

  benchgrid_device: cuda
  gpu: 1
  cpus_per_task: 2 # unless threads= is set
  mem_mb: 8000 # at least; a large model asks for more
  # devices_per_node: 4 # a cell with more devices then gets several nodes
