"""A file is read as it was meant, or refused by line. It is never misread."""

import json

import pytest

from benchgrid.baselines.csvfile import read_baseline
from benchgrid.baselines.pytorch_csv import read_pytorch_baseline
from benchgrid.core.errors import UsageError
from benchgrid.formats.importing import read_files
from benchgrid.grid.yamlfile import load_mapping

HEADER = "dev,name,batch_size,speedup,abs_latency,compilation_latency\n"
ROW = "cuda,net_a,16,2.5,22.25,41.0\n"
OURS = "suite,model,mode,device,backend,precision,variant,env,batch_size,status,accuracy,graph_breaks,flaky\n"
CELL = "s,{},eval,cpu,eager,fp32,base,,,ok,pass"


@pytest.fixture
def saved(tmp_path):
    def save(text, name="inductor_torchbench_fp32_inference.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return save


def imported(path):
    (run,), notices = read_files([path], {})
    return {cell.model: (cell.batch_size, *record.samples_ms) for cell, record in run.cells.items()}, notices


def test_a_header_in_words_is_read(saved):
    (row,) = read_pytorch_baseline(saved("Name,Accuracy,Graph Breaks\na,pass,3\n")).rows.values()
    assert row.values["graph_breaks"] == 3


def test_a_last_row_that_is_cut_short_is_named_and_left_out(saved):
    cells, (notice,) = imported(saved(HEADER + ROW + "cuda,net_b,4,1.1,11"))
    assert cells == {"net_a": (16, 22.25)}
    assert "line 3: the last row is cut short" in notice


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("cuda,net_a,16,2,5,22,25,41,0\n", "line 2: 9 fields under 6 columns"),
        ("cuda,net_b,4,1.1\n" + ROW, "line 2: 4 fields under 6 columns"),
        (ROW.replace("41.0", '"41.0') + ROW, "line 2: a quotation mark is never closed"),
        (ROW.replace("16", "1.024"), "line 2: batch_size '1.024' is ambiguous"),
        (ROW.replace("22.25", '"1,024"'), "line 2: abs_latency '1,024' is ambiguous"),
        ('cuda,net_a,16,"2,5",1.024,41\n', "line 2: abs_latency '1.024' is ambiguous"),
    ],
)
def test_a_row_that_could_be_misread_is_refused(saved, rows, message):
    with pytest.raises(UsageError, match=message):
        imported(saved(HEADER + rows))


@pytest.mark.parametrize("text", [HEADER + ROW, (HEADER + ROW).replace(",", ";").replace(".", ",")])
def test_three_decimals_are_read_by_the_files_own_mark(saved, text):
    assert imported(saved(text.replace("25", "250")))[0] == {"net_a": (16, 22.25)}


def test_numbers_in_quotes_are_numbers(saved):
    experiment = {"test": "eval", "dynamo": None, "xla": None, "batch_size": "8", "accelerator_model": "V100"}
    row = {"model": {"model_name": "a"}, "experiment": experiment, "timestamp": "1700000000"}
    row |= {"iterations_per_run": "2", "metrics": {"total_time": ["9", "1", "1", "0.5"]}}
    text = f"{json.dumps(row)},\r# a remark\r"
    assert imported(saved(text, "results.jsonl"))[0] == {"a": (8, 250)}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([',0,"a race', ",0,", ',0,"slow host"'], "line 2: a quotation mark is never closed"),
        ([",0,", ""], "line 3: the row ends before its graph_breaks"),
    ],
)
def test_a_baseline_with_a_broken_row_is_refused(saved, rows, message):
    text = OURS + "".join(f"{CELL.format(index)}{end}\n" for index, end in enumerate(rows))
    with pytest.raises(UsageError, match=message):
        read_baseline(saved(text))


BOMB = "a0: &a0 x\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]\n" for n in range(1, 10))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BOMB, "line 7: its aliases expand to over 8 MB"),
        ("a: 1\nb: &x {x: *x}", r"line 2: the alias \*x is inside what it names"),
        ("a: " + "[" * 100_000, "line 1: it is nested over 50 levels"),
        ("".join(" " * n + "a:\n" for n in range(2000)), "nested over 50 levels"),
        ("a: 1\n#" + "x" * 2**21, "it is over 2 MB"),
        ("a: 1\nb: \x00", "line 2: YAML allows no character 0x0"),
    ],
    ids=["aliases", "cycle", "brackets", "indents", "size", "character"],
)
def test_yaml_past_a_limit_is_refused(saved, text, message):
    with pytest.raises(UsageError, match=message):
        load_mapping(saved(text, "suite.yaml"))
