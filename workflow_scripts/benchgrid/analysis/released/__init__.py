"""The figures of records that were not timed in sets of rounds: those of released versions and other tools.

Such a record does not hold what its interval would be measured from, so the allowances with which those
versions computed it stay here. Nothing that is timed today passes through this package.
"""
