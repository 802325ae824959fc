"""Code for the cell's own process: the only place that imports torch or runs a model."""
