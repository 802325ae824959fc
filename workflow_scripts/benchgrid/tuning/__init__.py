"""The search of `benchgrid tune`, which ends in the config of an ordinary run."""
