"""Training on several devices: a process for each, or one program that XLA partitions."""
