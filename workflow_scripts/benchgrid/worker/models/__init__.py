"""Builds a model from its source, and prepares it as a workload."""
