import pytest
import torch

from benchgrid.core.margins import judged
from benchgrid.core.precisions import PRECISIONS
from benchgrid.core.record_parts import Accuracy
from benchgrid.worker.checks.greedy import choices_in, with_tokens

CLEAR, TIED = [1.0, 2.0, 1.9], [1.0, 2.0, 1.99999]
OTHER = [1.0, 1.9, 2.0]


def checked(eager, ours, eager_error, tolerance=1e-4):
    own, eagers = (choices_in(torch.tensor([[CLEAR], [last]]).unbind()) for last in (ours, eager))
    of_logits = Accuracy("pass", eager_error=eager_error, tolerance=tolerance, otherwise=["pass", ""])
    return with_tokens(of_logits, own, eagers, PRECISIONS["fp32"])


@pytest.mark.parametrize(
    ("eager", "ours", "eager_error", "verdict", "same"),
    [
        (CLEAR, CLEAR, 1e-7, "pass", 2),
        (CLEAR, OTHER, 1e-7, "fail", 1),
        (TIED, OTHER, 1e-7, "pass", 1),
        (CLEAR, OTHER, 0.01, "pass", 1),
    ],
)
def test_another_token_fails_unless_rounding_explains_it(eager, ours, eager_error, verdict, same):
    accuracy = checked(eager, ours, eager_error)
    assert (accuracy.verdict, accuracy.same_tokens) == (verdict, [same, 2])


@pytest.mark.parametrize("tolerance", [1e-4, 0.1])
def test_the_tokens_are_judged_again_under_another_tolerance(tolerance):
    stored = checked(CLEAR, OTHER, 1e-7, tolerance)
    assert judged(stored, 0.1).verdict == "pass"
    assert "its greedy token is not eager's at 1 of 2 positions" in judged(stored, 1e-4).reason
