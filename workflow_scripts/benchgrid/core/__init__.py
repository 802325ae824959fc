"""What every other part shares. Needs only the standard library."""
