"""References, accuracy, and proofs that a cell ran as its name says."""
