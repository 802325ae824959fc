"""From a planned cell to its process, and from its end to a record."""
