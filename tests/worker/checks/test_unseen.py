import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchgrid.worker.checks.dropout_series import Gap, fault_in
from benchgrid.worker.checks.unseen import CHANGES, number_of

shapes = st.lists(st.integers(1, 6), min_size=1, max_size=3)
numbers = st.text(max_size=4).map(number_of)


def drawn(change, own, number):
    out = own.clone()
    if draw := CHANGES[change](own):
        draw(number, out)
    return out


@given(shapes, st.sampled_from([-50, 0, 3]), numbers)
def test_floats_stay_within_their_range_and_a_number_always_gives_the_same(shape, offset, number):
    own = offset + torch.rand([2, *shape], generator=torch.Generator().manual_seed(number))
    new = drawn("values", own, number)
    assert own.min() - 1e-5 <= new.min() and new.max() <= own.max() + 1e-5
    assert torch.equal(new, drawn("values", own, number))
    assert not torch.equal(new, drawn("values", own, number + 1))


@given(shapes, st.sampled_from(["values", "rows"]), numbers)
def test_whole_numbers_only_change_places_and_each_row_keeps_its_own(shape, change, number):
    own = torch.randint(100, [2, *shape], generator=torch.Generator().manual_seed(number))

    def rows(tensor):
        return sorted(tensor.flatten(0, -2).sort().values.tolist())

    assert rows(drawn(change, own, number)) == rows(own)


@pytest.mark.parametrize("own", [torch.ones(4, 4), torch.arange(9), torch.tensor([0.5, -torch.inf, 0.1])])
def test_masks_and_positions_stay(own):
    assert CHANGES["values"](own) is None


EAGERS = [Gap(0.3, 0.02), Gap(0.35, 0.05), Gap(0.32, 0.01)]


@pytest.mark.parametrize(
    ("gaps", "eagers", "said"),
    [
        ([Gap(0.4, 0.1)] * 4, EAGERS, ""),
        ([Gap(0.3, 0.0), Gap(3, 1), Gap(3, 1)], EAGERS, ""),
        ([Gap(3, 1)], EAGERS, ""),
        ([Gap(1.4, 0.0)] * 4, EAGERS, "off by 1.4 of their size"),
        ([Gap(1.4, 0.0)] * 4, [Gap(0, 0), *EAGERS], ""),
        ([Gap(0.5, 0.7)] * 4, EAGERS, "off by a factor of 2.01"),
    ],
)
def test_steps_with_other_masks_are_wrong_only_if_most_are_further_off_than_eagers(gaps, eagers, said):
    fault = fault_in(gaps, eagers, 1e-4)
    assert (said in fault, bool(fault)) == (True, bool(said))
