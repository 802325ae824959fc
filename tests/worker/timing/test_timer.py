import os
from types import SimpleNamespace

from benchgrid.core.record import Record
from benchgrid.worker.timing.timer import Timer


def test_only_the_turns_that_the_launcher_names_count_each_with_its_calls():
    workload = SimpleNamespace(batches=[1, 2], one_by_one=lambda: iter(range(99)), take_step_metrics=list)
    upkeep = SimpleNamespace(
        state=SimpleNamespace(workload=workload), before_step=list, has_just_diverged=bool, diverges=False
    )
    series = SimpleNamespace(upkeep=upkeep, checking=None, attempt=lambda turn: turn(), before_step=list)
    series.begin_turn = series.after_step = lambda *given: None
    orders = iter([*({"steps": steps, "untimed": 1} for steps in (1, 2, 3)), {"stop": True, "turns": [0, 2]}])
    answers = []

    def ask(event, **details):
        answers.append(details.get("samples_ms"))
        return next(orders)

    timer, record = Timer(series, None, sorted(os.sched_getaffinity(0))), Record("ok")
    timer.serve(SimpleNamespace(ask=ask), 1, list)
    timer.describe(record)
    assert (record.samples_ms, len(record.calls_ms), timer.steps_taken) == (answers[1] + answers[3], 8, 9)
