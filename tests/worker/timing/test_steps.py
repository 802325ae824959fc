import time

from benchgrid.worker.timing import steps


def test_timing_stops_at_the_count_or_the_budget():
    assert len(steps.time_steps(lambda: None, 7, 60, steps.Preparing())) == 7
    assert len(steps.time_steps(lambda: time.sleep(0.02), 1000, 0.05, steps.Preparing())) <= 3
