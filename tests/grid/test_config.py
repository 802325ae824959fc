import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchgrid.core.errors import UsageError
from benchgrid.grid.config import Config, load_config
from benchgrid.grid.yamlfile import load_mapping
from projects import ROOT

SPELLINGS = {"fp32": ["fp32", "FP32", "float32"], "bf16": ["bf16", "BF16", "bfloat16"], "fp16": ["Half"]}
junk = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=8), inner, max_size=2),
)


def test_every_key_has_a_default():
    assert list(load_mapping(ROOT / "config.yaml")) == list(Config.model_fields)


@given(st.lists(st.sampled_from(list(SPELLINGS)), min_size=1), st.sampled_from([",", ", ", " ,"]), st.data())
def test_a_list_reads_the_same_however_it_is_typed(names, comma, data):
    words = [data.draw(st.sampled_from(SPELLINGS[name])) for name in names]
    for typed in (words, comma.join(words), f"[{comma.join(words)}]", comma.join(words) + ","):
        assert load_config({"precisions": typed}).precisions == list(dict.fromkeys(names))


@given(st.sampled_from(list(Config.model_fields)), junk)
def test_any_value_is_read_or_refused_by_its_key(key, value):
    try:
        assert isinstance(load_config({key: value}), Config)
    except UsageError as refusal:
        assert key in str(refusal)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"precisions": "fp32,bf61"}, "precisions: unknown precision 'bf61'. Did you mean 'bf16'?"),
        ({"shard": "0/3"}, "K from 1 to N"),
        ({"replicates": 0}, "replicates: Input should be greater than 0, not 0."),
        ({"skip": [{"model": "a"}]}, "skip[1]: a rule needs a reason"),
        ({"skip": [{"backends": "a", "reason": "b"}]}, "unknown key 'backends'. Did you mean 'backend'?"),
        ({"define": {"envs": {"old": {}}}}, "define.envs.old: give either"),
    ],
)
def test_mistakes_are_named_with_their_fix(given, message):
    with pytest.raises(UsageError) as refusal:
        load_config(given)
    assert message in str(refusal.value)


def test_what_was_typed_beats_snakemakes_reading_of_it():
    config = load_config({"run": 2.1, "models": ["a-c"]}, argv=["--config", "run=2.10", "models=[a-c]*"])
    assert (config.run, config.models) == ("2.10", ["[a-c]*"])


def test_a_mistake_in_a_file_names_the_file(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_text("modes: evall\n")
    with pytest.raises(UsageError, match=r"mine\.yaml: modes: unknown mode 'evall'"):
        load_config({"modes": "evall"}, [path])
    path.write_text("modes: eval\nsteps: 2\nmodes: train\n")
    with pytest.raises(UsageError, match="line 3: 'modes' is already given on line 1"):
        load_config({"modes": "train"}, [path])


@pytest.mark.parametrize(
    ("typed", "percent"),
    [
        ([], 3),
        (["steps=50"], 0),
        (["budget=9"], 0),
        (["steps=50", "uncertainty=1"], 1),
        (["uncertainty=0"], 0),
    ],
)
def test_whoever_asks_for_steps_or_seconds_gets_them_all(typed, percent):
    given = dict(word.split("=") for word in typed)
    assert load_config(given, argv=["--config", *typed]).uncertainty_percent == percent


def test_other_limits_turn_the_early_end_off_wherever_they_come_from():
    assert load_config({"steps": 500}).uncertainty_percent == 0
