import math

import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.stats import spearmanr

from benchgrid.worker.checks.quality import MEASURES, Evaluated, cosine, own_measure, perplexity, rating, top1

MASK = torch.tensor([[1, 1, 0]])


def test_cosine_is_of_the_mean_of_the_tokens_that_are_no_padding():
    output, expected = ([[[2.0, 0], [0, 2], [9, -9]]], [[[1.0, 0], [1, 0], [0, 5]]])
    sides = [{"last_hidden_state": torch.tensor(each)} for each in (output, expected)]
    assert cosine(Evaluated(*sides, {"attention_mask": MASK}, None)).tolist() == pytest.approx([0.5**0.5])


def test_cosine_is_of_the_first_token_where_that_is_the_embedding():
    output, expected = ([[[0.0, 1], [1, 0], [9, -9]]], [[[1.0, 0], [0, 1], [0, 5]]])
    sides = [{"last_hidden_state": torch.tensor(each)} for each in (output, expected)]
    found = [
        cosine(Evaluated(*sides, {"attention_mask": MASK}, None, each))
        for each in ("mean_tokens", "cls_token")
    ]
    assert torch.cat(found).tolist() == pytest.approx([1, 0])


def test_cosine_of_other_outputs_is_by_row_and_equal_zeros_agree():
    output, expected = torch.tensor([[1.0, 0], [0, 0], [0, 0]]), torch.tensor([[-3.0, 0], [0, 0], [1, 0]])
    assert cosine(Evaluated(output, expected, None, None)).tolist() == [-1, 1, 0]


def test_top1_is_against_labels_where_there_are_some_and_else_against_eager():
    output, expected = torch.eye(3), torch.eye(3)[[0, 1, 1]]
    assert top1(Evaluated(output, expected, None, None)).tolist() == [True, True, False]
    assert top1(Evaluated(output, expected, None, torch.tensor([1, -100, 2]))).tolist() == [False, True]
    with pytest.raises(ValueError, match=r"labels have shape \[3, 1\]"):
        top1(Evaluated(output, expected, None, torch.zeros(3, 1)))


@pytest.mark.parametrize("shape", [(2,), (2, 1)])
def test_a_single_score_has_two_classes_and_no_cosine(shape):
    batch = Evaluated(torch.tensor([3.0, -1]).view(shape), torch.ones(shape), None, None)
    assert top1(batch).tolist() == [True, False]
    with pytest.raises(ValueError, match="single score"):
        cosine(batch)


def test_perplexity_scores_each_next_token_but_padding():
    logits = torch.tensor([[[0.25, 0.75], [0.5, 0.5], [0.9, 0.1]]]).log()
    inputs = {"input_ids": torch.tensor([[0, 1, 0]]), "attention_mask": MASK}
    assert perplexity(Evaluated(logits, None, inputs, None)).tolist() == pytest.approx([-math.log(0.75)])
    decoded = Evaluated(tuple(logits.unbind(1)), None, {"script": torch.tensor([[0, 1, 0]])}, None)
    assert perplexity(decoded).neg().exp().tolist() == pytest.approx([0.25, 0.5, 0.9])


def test_a_users_measure_gets_what_it_names():
    assert own_measure(lambda found, labels: (found, labels))(Evaluated(1, 2, 3, 4)) == (1, 4)


def rated(name, ours, eagers):
    """One sample in each batch."""
    sides = (torch.tensor(each, dtype=torch.float32)[:, None] for each in (ours, eagers))
    return rating(MEASURES[name], (Evaluated(*each, None, None) for each in zip(*sides, strict=True)))[0]


@given(st.lists(st.tuples(st.integers(-4, 4), st.integers(-4, 4)), min_size=2))
def test_rank_is_spearmans_correlation_over_all_batches(scores):
    ours, eagers = zip(*scores, strict=True)
    assume(len(set(eagers)) > 1)
    wanted = spearmanr(ours, eagers).statistic if len(set(ours)) > 1 else 0
    assert rated("rank", ours, eagers) == pytest.approx(wanted, abs=1e-12)
    assert rated("rank", eagers, eagers) == 1


@pytest.mark.parametrize(
    ("name", "scores", "problem"),
    [
        ("cosine", [1, -2], "no cosine"),
        ("perplexity", [1, -2], "no perplexity"),
        ("top1", [0.9, 0.1], "one side of 0"),
        ("rank", [3], "scores differ"),
        ("rank", [3, 3], "scores differ"),
        ("rank", [3, math.nan], "not a finite number"),
        ("rank", [[1, 2], [3, 4]], "one score for each sample"),
    ],
)
def test_a_measure_that_can_say_nothing_gives_no_value(name, scores, problem):
    with pytest.raises(ValueError, match=problem):
        rated(name, scores, scores)


def test_an_answer_agrees_if_both_its_ends_do_and_padding_is_no_answer():
    def answers(starts, ends):
        return {"start_logits": torch.tensor(starts).float(), "end_logits": torch.tensor(ends).float()}

    output = answers([[1, 0, 9], [1, 0, 0]], [[0, 1, 0], [1, 0, 0]])
    expected = answers([[1, 0, 0], [1, 0, 0]], [[0, 1, 0], [0, 1, 0]])
    batch = Evaluated(output, expected, {"attention_mask": MASK.repeat(2, 1)}, None)
    assert top1(batch).tolist() == [True, False]
