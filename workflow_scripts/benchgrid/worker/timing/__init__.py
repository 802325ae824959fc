"""Warm-up, timed steps and profiles."""
