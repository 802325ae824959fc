"""From live processes that take turns to times and ratios with intervals."""
