"""Runs parts of a model on its backend, for `benchgrid explain`."""
