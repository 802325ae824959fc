"""Proven benchmarks of PyTorch models across backends, precisions and devices."""
