"""`benchgrid.measure`: a sweep of a model object, from a script, a notebook or a test."""
