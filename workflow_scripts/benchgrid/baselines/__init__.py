"""Reading, matching and updating what a run is expected to show."""
