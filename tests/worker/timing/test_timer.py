from benchgrid.worker.timing.timer import TimedStep, steps_behind


def test_a_retaken_step_leaves_with_its_calls_and_equal_samples_keep_their_own():
    first, retaken, last = (TimedStep(sum(calls) / 2, calls, None) for calls in ((1, 3), (9, 9), (2, 2)))
    assert steps_behind([2, 2], [first, retaken, last]) == [first, last]
