"""From config, suite and skip rules to the plan of cells."""
