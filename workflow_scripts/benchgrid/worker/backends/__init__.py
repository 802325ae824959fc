"""The families of backends: each puts a workload on its backend, and reports what ran."""
