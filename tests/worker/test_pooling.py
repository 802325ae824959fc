import json
from types import SimpleNamespace

import numpy
import pytest

from benchgrid.worker.models.huggingface import token_count
from benchgrid.worker.shipping.load import Model
from benchgrid.worker.shipping.pooling import pooling_of


def saved(folder, mode, *later):
    kinds = ["Transformer", "Pooling", *later]
    modules = [{"type": f"sentence_transformers.models.{each}", "path": each} for each in kinds]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "Pooling").mkdir()
    modes = {f"pooling_mode_{each}": each == mode for each in ("cls_token", "mean_tokens", "lasttoken")}
    (folder / "Pooling" / "config.json").write_text(json.dumps({"word_embedding_dimension": 2, **modes}))
    return {"huggingface": str(folder)}


@pytest.mark.parametrize(
    ("parts", "embedding"),
    [
        (["mean_tokens"], [3, 4]),
        (["mean_tokens", "Normalize"], [0.6, 0.8]),
        (["cls_token"], [2, 8]),
        (["lasttoken"], [4, 0]),
    ],
)
def test_an_embedding_is_pooled_as_its_model_says_and_without_padding(tmp_path, parts, embedding):
    settings = {"pooling": pooling_of(saved(tmp_path, *parts))}
    model = SimpleNamespace(settings=settings, inputs=[{"name": "attention_mask"}])
    states = {"last_hidden_state": numpy.array([[[2.0, 8], [4, 0], [99, 99]]])}
    answer = Model._with_embedding(model, states, [numpy.array([[1, 1, 0]])])
    assert answer["embedding"].tolist() == [pytest.approx(embedding)]


def test_no_embedding_is_made_up(tmp_path):
    assert pooling_of({"huggingface": str(tmp_path)}) is None
    assert pooling_of(saved(tmp_path, "mean_tokens", "Dense")) is None


def test_requests_are_cut_where_sentence_transformers_cuts_them(tmp_path):
    config = SimpleNamespace(max_position_embeddings=512)
    module = SimpleNamespace(config=SimpleNamespace(get_text_config=lambda: config), base_model=None)
    entry = {"huggingface": str(tmp_path), "traffic": "texts.txt", "sequence_length": None}
    assert token_count(module, entry) == 512
    (tmp_path / "sentence_bert_config.json").write_text('{"max_seq_length": 256}')
    assert token_count(module, entry) == 256
    assert token_count(module, {**entry, "sequence_length": 384}) == 384
    assert token_count(module, {**entry, "traffic": None}) == 512
