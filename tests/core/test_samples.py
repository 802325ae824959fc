import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchgrid.core.errors import UsageError
from benchgrid.core.samples import samples_in
from benchgrid.core.tasks import CLASSIFIER, LANGUAGE_MODEL, RERANKER

TEXTS = st.text('ab é",;\t\n', min_size=1).filter(
    lambda text: text == text.strip() and not {"\t", "\n"} <= set(text)
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("samples") / "text.txt"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_text_reads_the_same_however_it_was_saved(path, encoding, newline):
    path.write_text(" café, one \n\n#two\n", encoding, newline=newline)
    assert samples_in(path, CLASSIFIER) == [("café, one",), ("#two",)]
    path.write_text("Query\tPassage\t\n café \t one\t\n\t\t\n#two\t\tthree", encoding, newline=newline)
    assert samples_in(path, CLASSIFIER) == [("café", "one"), ("#two", "three")]


@given(st.lists(st.tuples(TEXTS, TEXTS), min_size=1), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
def test_pairs_that_a_spreadsheet_saved_come_back(path, pairs, quoting):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, "excel-tab", quoting=quoting).writerows(pairs)
    assert samples_in(path, RERANKER) == pairs


def test_headings_say_which_text_comes_first(path):
    path.write_text("context\tquestion\nIt is noon.\tWhat time is it?\n")
    assert samples_in(path, RERANKER) == [("What time is it?", "It is noon.")]


def test_a_texts_own_quotes_stay(path):
    pairs = [('"Hamlet" author', 'he wrote "Hamlet"'), ("nails", '"open quote'), ("size", 'about 5"')]
    path.write_text("\n".join(map("\t".join, pairs)))
    assert samples_in(path, RERANKER) == pairs


def test_a_tab_is_no_pair_to_a_language_model_or_at_the_edge_of_single_texts(path):
    path.write_text("def f():\treturn\t1\nplain\n")
    assert samples_in(path, LANGUAGE_MODEL) == [("def f():\treturn\t1",), ("plain",)]
    path.write_text("\tindented\ntrailing\t\n")
    assert samples_in(path, CLASSIFIER) == [("indented",), ("trailing",)]


@pytest.mark.parametrize(
    ("text", "task", "problem"),
    [
        ("a\tb\n\n\tc\n", RERANKER, "line 3: it has one text, and a reranker reads pairs"),
        ("a,b\nc,d\n", RERANKER, "line 1: it has one text, and a reranker reads pairs"),
        ('a\t"b\nc"\nd\te\tf\n', RERANKER, "line 3: it has 3 texts"),
        ("a\nb\tc\n", CLASSIFIER, "line 1: it has one text, but line 2 has two"),
        ("query\tpassage\n", RERANKER, "it has no text"),
        ("\t\n", RERANKER, "it has no text"),
    ],
)
def test_a_bad_row_is_named(path, text, task, problem):
    path.write_text(text)
    with pytest.raises(UsageError, match=f"text.txt.*{problem}"):
        samples_in(path, task)
