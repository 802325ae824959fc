"""Backends that export the model to a file, and run that."""
