import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchgrid.core import variables
from benchgrid.core.files import guard, unguard, write_atomically
from benchgrid.core.text import slug
from benchgrid.core.typed_json import loaded


@given(st.text(alphabet="'=+-@#a\t"))
def test_guarded_text_is_no_formula_and_reads_back(text):
    assert not guard(text).startswith(tuple("=+-@#\t"))
    assert unguard(guard(text)) == text


@given(st.text(), st.text())
def test_slugs_are_plain_and_distinct(one, other):
    assert re.fullmatch(r"\w[\w.-]*", slug(one), re.ASCII)
    assert (slug(one) == slug(other)) == (one == other)


def test_a_write_that_fails_leaves_the_old_file_alone(tmp_path):
    write_atomically(tmp_path / "table", "old")
    with pytest.raises(TypeError):
        write_atomically(tmp_path / "table", None)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("name", "value", "warning"),
    [
        ("XLA_USE_FP16", "1", "does nothing"),
        ("XLA_STABLEHLO_COMPILE", "True", "counts as false"),
        ("XLA_STABLEHLO_COMPLE", "1", "Did you mean XLA_STABLEHLO_COMPILE?"),
        ("XLA_FLAGS", "intra_op_parallelism_threads=1", "without dashes"),
    ],
)
def test_variables_that_mislead_are_warned_of(name, value, warning):
    (said,) = variables.warnings_for({name: value})
    assert warning in said


@given(st.floats() | st.integers() | st.text() | st.just("a name that is not UTF-8: \udcff"))
def test_json_is_loaded_as_it_was_written(value):
    assert repr(loaded(json.dumps([value]).encode())) == repr([value])
