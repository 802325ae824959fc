import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchgrid.baselines.csvfile import read_baseline, write_baseline
from benchgrid.baselines.table import Baseline, BaselineRow, folded
from benchgrid.core.cell import Cell
from benchgrid.core.errors import UsageError

HEADER = "suite,model,mode,device,backend,precision,variant,env,batch_size,status,accuracy,graph_breaks\n"
FIRST = "mine,Réseau,eval,cpu,inductor,fp32,base,,,ok,pass,2\n"
CLEAN = HEADER + FIRST + "mine,other,train,cpu,lazy,bf16,base,,8,error,,\n"
NET = Cell("mine", "Réseau", "eval", "cpu", "inductor", "fp32", "base", "current", 4)
SAVED = {
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "semicolons": "sep=;\n" + CLEAN.replace(",", ";").replace(";2\n", ";2,0\n"),
    "blank lines": CLEAN.replace("\n", "\n\n,,,,\n  \n"),
    "upper case": CLEAN.upper(),
    "spaces": CLEAN.replace(",", " , ").replace("graph_breaks", "Graph Breaks"),
    "comments": '# who, "why\n' + CLEAN.replace(FIRST, f"# about it\n{FIRST.strip()} # a remark, too\n"),
    "title": "Expected results, 2026,,,\n" + CLEAN,
    "quoted": "".join(
        ",".join(f'"{field}"' for field in line.split(",")) + "\n" for line in CLEAN.splitlines()
    ),
    "floats and aliases": CLEAN.replace(",8,", ",8.0,").replace("bf16", "bfloat16"),
    "exponent and decomposed accents": CLEAN.replace(",2\n", ",2E+00\n").replace("é", "e\u0301"),
    "a comment that names columns": "# Key: suite, model, mode, device\n"
    + CLEAN.replace(",2\n", ",2 #1234\n"),
    "all for any env": CLEAN.replace("base,,", "base,all,"),
    "own column": HEADER.replace("\n", ",owner\n")
    + CLEAN[len(HEADER) :].replace(",2\n", ',2,"two\nlines"\n'),
    "two files joined": HEADER + FIRST + CLEAN.replace(FIRST, ""),
}


def read(tmp_path, content):
    (tmp_path / "b.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_baseline(tmp_path / "b.csv")


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_baseline_reads_the_same_however_it_was_saved(tmp_path, content):
    baseline = read(tmp_path, content)
    assert len(baseline.rows) == 2
    assert baseline.expects(NET) == {"status": "ok", "accuracy": "pass", "graph_breaks": 2}
    other = Cell("mine", "other", "train", "cpu", "lazy", "bf16", "base", "pr", 8)
    assert baseline.expects(other) == {"status": "error"}
    assert baseline.expects(other._replace(batch_size=4)) is None


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + FIRST.upper(), "line 4: duplicate of line 2"),
        (
            f"{HEADER}<<<<<<< ours\n{FIRST}=======\n>>>>>>> theirs\n",
            "merge markers on line 2, line 4, line 5",
        ),
        (CLEAN.replace("pass", "pas"), "line 2: unknown accuracy 'pas'. Did you mean 'pass'?"),
        (CLEAN.replace(",2\n", ",-1\n"), "line 2: graph_breaks '-1' is not a count"),
        (CLEAN.replace(",8,", ",1.024,"), "line 3: batch_size '1.024' is ambiguous"),
        (CLEAN.replace("graph_breaks", "graph_braeks"), "Did you mean 'graph_breaks'?"),
        (CLEAN.replace("other", "a,b,c"), "line 3"),
        (CLEAN.replace(",2\n", ',"2\n'), "line 2: a quotation mark is never closed"),
        (FIRST, "no header row"),
        (CLEAN.encode("cp1252"), "line 2: this is not UTF-8"),
    ],
)
def test_mistakes_are_named_by_line(tmp_path, content, message):
    with pytest.raises(UsageError) as refusal:
        read(tmp_path, content)
    assert message in str(refusal.value)


def test_a_remark_in_the_last_column_does_not_make_a_row_flaky(tmp_path):
    assert (
        read(tmp_path, HEADER.replace("\n", ",flaky\n") + FIRST.replace("\n", ", # checked\n")).flaky(NET)
        == ""
    )


def test_comments_and_own_columns_survive_a_rewrite(tmp_path):
    text = (
        "# ours\n"
        + HEADER.replace("\n", ",flaky,owner\n")
        + "# known\n"
        + FIRST.replace("\n", ",races,kim\n")
    )
    write_baseline(tmp_path / "b.csv", read(tmp_path, text))
    assert (tmp_path / "b.csv").read_text() == text


names = st.text("ab é,;\"'=#/|", min_size=1).filter(lambda name: name == name.strip())


@given(st.dictionaries(st.tuples(names, names), st.integers(0, 2000), max_size=5))
def test_what_is_written_reads_back(tmp_path, breaks):
    rows = [
        BaselineRow((*key, *NET[2:7], "", ""), {"status": "ok", "graph_breaks": n})
        for key, n in breaks.items()
    ]
    write_baseline(tmp_path / "b.csv", Baseline({folded(row.key): row for row in rows}))
    again = read_baseline(tmp_path / "b.csv")
    assert {row.key: row.values for row in again.rows.values()} == {row.key: row.values for row in rows}


@given(st.text(',;"\n#aé0\x00', max_size=40))
def test_any_text_under_a_header_is_read_or_refused_by_line(tmp_path, text):
    try:
        assert isinstance(read(tmp_path, HEADER + text), Baseline)
    except UsageError as refusal:
        assert "line" in str(refusal)
