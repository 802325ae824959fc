import json

import pytest

from benchgrid.cli.init import write_starter
from benchgrid.core.samples import samples_in
from benchgrid.core.tasks import task_of
from benchgrid.grid.suite import load_suite

POOLED = {"modules.json": [{"type": "sentence_transformers.models.Pooling"}]}
MEDIA = {"preprocessor_config.json": {}}


def labelled(*labels):
    return {"id2label": dict(enumerate(labels))}


def save(folder, files):
    folder.mkdir(parents=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))


@pytest.mark.parametrize(
    ("architecture", "config", "files", "quality", "texts"),
    [
        ("BertModel", {}, {}, "cosine", 1),
        ("MPNetForMaskedLM", {}, POOLED, "cosine", 1),
        ("BertForMaskedLM", {}, {}, "top1", 1),
        ("BertForSequenceClassification", labelled("LABEL_0"), {}, "rank", 2),
        ("BertForSequenceClassification", {}, {}, "top1", 1),
        ("BartForSequenceClassification", labelled("CONTRADICTION", "NEUTRAL", "ENTAILMENT"), {}, "top1", 2),
        ("BertForTokenClassification", labelled("O", "B-PER"), {}, "top1", 1),
        ("BertForQuestionAnswering", {}, {}, "top1", 2),
        ("GPT2LMHeadModel", labelled("LABEL_0"), {}, "perplexity", 1),
        ("T5ForConditionalGeneration", {}, {}, "top1", 1),
        ("WhisperForConditionalGeneration", {}, MEDIA, "top1", None),
        ("ViTForImageClassification", labelled("cat", "dog"), MEDIA, "top1", None),
        ("Dinov2Model", {}, MEDIA, "cosine", None),
    ],
)
def test_the_measure_and_the_text_fit_the_task(tmp_path, architecture, config, files, quality, texts):
    config = {"architectures": [architecture], "vocab_size": 9, **config}
    save(tmp_path / "saved", {"config.json": config, "tokenizer.json": {}, **files})
    write_starter("saved", tmp_path)
    entry = load_suite(tmp_path / "suite.yaml").models["saved"]
    assert (entry.quality, entry.architecture) == (quality, "AutoModel" if files is POOLED else None)
    samples = entry.text and samples_in(tmp_path / entry.text, task_of(config, entry.architecture))
    assert (samples and len(samples[0])) == texts


def test_a_folder_without_a_tokenizer_gets_no_text(tmp_path):
    save(tmp_path / "saved", {"config.json": {"architectures": ["BertModel"], "vocab_size": 9}})
    assert write_starter("saved", tmp_path) == ["benchgrid.yaml", "suite.yaml"]


@pytest.mark.parametrize(("model", "quality"), [("some/ranker", "rank"), ("some/absent", None)])
def test_a_hub_models_task_is_read_and_never_guessed_and_the_users_text_is_kept(project, model, quality):
    cached, commit = project.folder / "hub/models--some--ranker", 40 * "0"
    config = {"architectures": ["BertForSequenceClassification"], "vocab_size": 9, **labelled("LABEL_0")}
    save(cached / "snapshots" / commit, {"config.json": config})
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(commit)
    (project.folder / "text.txt").write_text("mine")
    done = project.call(["benchgrid", "init", model], HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(cached.parent))
    (entry,) = load_suite(project.folder / "suite.yaml").models.values()
    assert (entry.pretrained, entry.text, entry.quality) == (True, "text.txt", quality)
    assert ("could not be read" in done.stdout) == (quality is None)
    assert (project.folder / "text.txt").read_text() == "mine"
