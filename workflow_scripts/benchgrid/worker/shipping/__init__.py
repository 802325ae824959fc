"""A folder that serves a cell with nothing of ours installed, and the code that tries it."""
