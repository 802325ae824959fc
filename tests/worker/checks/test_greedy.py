import pytest
import torch

from benchgrid.core.margins import judged
from benchgrid.core.precisions import PRECISIONS
from benchgrid.core.record_parts import Accuracy
from benchgrid.worker.checks.greedy import choices_in, with_tokens

CLEAR, TIED = [1.0, 2.0, 1.9], [1.0, 2.0, 1.99999]
OTHER = [1.0, 1.9, 2.0]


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
    own, eagers = (choices_in(torch.tensor([[CLEAR], [last]]).unbind()) for last in (ours, eager))
    checked = Accuracy("pass", eager_error=eager_error, otherwise=["pass", ""])
    accuracy = judged(with_tokens(checked, own, eagers, PRECISIONS["fp32"]), None)
    assert (accuracy.verdict, accuracy.same_tokens) == (verdict, [same, 2])
