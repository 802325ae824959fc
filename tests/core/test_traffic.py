import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchgrid.core.buckets import bucket_edges, padded_length
from benchgrid.core.errors import UsageError
from benchgrid.core.traffic import MOST_REQUESTS, counts_by_length, is_table, lengths_in


@pytest.mark.parametrize(
    "content",
    [
        b"length,count\n16,3\n128,1\n",
        b"16,3\n128,1",
        b"\xef\xbb\xbfLength;Count\r\n16;3\r\n128;1\r\n;\r\n",
        b'sep=,\n"length","count"\n"16","3"\n"128","1"\n',
        b"count, length\r3, 16\r1, 128\r",
        b"length,count,\n16,2,\n\n128,1.0,\n16,1\n64,0\n",
        b"id,length\n1,16\n2,128\n3,16\n4,16\n",
        b",length,count\n0,16,3\n1,128,1\n",
        b"num_requests,n_tokens\n3,16\n1,128\n",
        b"tokens\n16\n16\n128\n16\n",
        "length\tcount\n16\t3\n128\t1\n".encode("utf-16"),
    ],
)
def test_a_table_reads_the_same_however_it_is_saved(tmp_path, content):
    (path := tmp_path / "lengths.csv").write_bytes(content)
    assert lengths_in(path) == [16, 16, 16, 128]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("length,count\n16,many\n", "line 2: expected a length and a count"),
        ("16,3\n-4,1\n", "line 2: expected"),
        ("16,3\n32,1,000\n", "line 2: expected"),
        ("query,passage\nwhy,because\n", "For texts, save the file as .txt"),
        ("16;3\n32;1.000\n", "line 2: expected"),
        ("16,3\n,300\n", "line 2: expected"),
        ("16,3\n128,0.4\n", "line 2: expected"),
        ("length,share\n16,40\n", "line 1: expected the headings"),
        ("0,3\n", "line 1: a length must be from 1"),
        ("length,count\n", "it has no request"),
    ],
)
def test_a_bad_table_names_its_line(tmp_path, text, problem):
    (path := tmp_path / "lengths.csv").write_text(text)
    with pytest.raises(UsageError, match=problem):
        lengths_in(path)


def test_a_table_is_told_from_texts_under_any_name(tmp_path):
    (table := tmp_path / "a.txt").write_text("length\tcount\n16\t3\n")
    (pairs := tmp_path / "b.txt").write_text("why\tbecause\n16\t3\nhow\tso\n")
    (lengths := tmp_path / "c.txt").write_text("16\n128\n")
    assert is_table(table) and is_table(lengths) and not is_table(pairs)
    with pytest.raises(UsageError, match="JSON is not read"):
        is_table(tmp_path / "requests.jsonl")


@given(st.dictionaries(st.integers(1, 5000), st.integers(1, 10**12), min_size=1, max_size=20))
def test_a_large_table_keeps_its_shares_and_both_ends(tmp_path_factory, counts):
    path = tmp_path_factory.mktemp("table") / "lengths.csv"
    path.write_text("".join(f"{length},{count}\n" for length, count in counts.items()))
    lengths, total = lengths_in(path), sum(counts.values())
    assert counts_by_length(path) == counts
    assert (lengths[0], lengths[-1], len(lengths)) == (min(counts), max(counts), min(total, MOST_REQUESTS))
    for length, count in counts.items():
        assert lengths.count(length) / len(lengths) == pytest.approx(count / total, abs=2 / MOST_REQUESTS)


@given(st.lists(st.integers(1, 300), min_size=1, max_size=12), st.floats(0, 100), st.floats(0, 0.1))
def test_no_other_edges_of_their_number_cost_less(lengths, overhead, of_attention):
    def cost(length):
        return overhead + length + of_attention * length**2

    def total(edges):
        return sum(cost(padded_length(each, edges)) for each in lengths)

    edges, below = bucket_edges(lengths, cost), sorted(set(lengths))[:-1]
    others = ([*each, max(lengths)] for each in itertools.combinations(below, len(edges) - 1))
    assert edges[-1] == max(lengths) and total(edges) == pytest.approx(min(map(total, others)))


def test_the_edges_follow_the_cost_as_well_as_the_lengths():
    lengths = [10] * 50 + [100] * 50 + [500]
    assert bucket_edges(lengths, float) == [10, 100, 500]
    assert bucket_edges(lengths, lambda length: max(length, 100)) == [100, 500]
    assert bucket_edges(lengths, lambda length: 1) == [500]
