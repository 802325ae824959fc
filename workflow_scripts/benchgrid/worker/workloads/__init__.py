"""What one step is. core/workloads.py has a row for each class."""
