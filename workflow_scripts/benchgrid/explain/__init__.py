"""Finds the operator behind a wrong, failing or slow cell, by questions to its worker."""
