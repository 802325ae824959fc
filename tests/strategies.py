"""Hypothesis strategies for the dataclasses that are stored as JSON."""

import json
import typing

from hypothesis import strategies as st

numbers = st.floats(allow_nan=False)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | numbers | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=5), inner, max_size=2),
    max_leaves=3,
)


def of_type(kind):
    arguments = typing.get_args(kind)
    if typing.get_origin(kind) is list:
        return st.lists(of_type(arguments[0]), max_size=3)
    if typing.get_origin(kind) is dict:
        return st.dictionaries(st.text(max_size=5), of_type(arguments[1]), max_size=3)
    if arguments:
        return st.one_of(*map(of_type, arguments))
    if hasattr(kind, "__annotations__") and kind is not typing.Any:
        return instances(kind)
    plain = {typing.Any: values, float: numbers, str: st.text(max_size=5)}
    return plain[kind] if kind in plain else st.from_type(kind)


def instances(cls, **given):
    """Every field is drawn by its type, so a new field is covered without an edit here."""
    fields = {name: of_type(kind) for name, kind in typing.get_type_hints(cls).items()}
    return st.builds(cls, **{**fields, **given})


def through_json(data):
    return json.loads(json.dumps(data))
