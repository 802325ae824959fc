"""What a Hugging Face model is for, as its config tells: the text that it reads, and how to rate it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple


class Task(NamedTuple):
    name: str
    """With its article, for messages."""
    quality: str
    pairs: Literal["always", "optional", "never"]
    """Whether a line of its text is two texts with a tab between them."""


EMBEDDING = Task("an embedding model", "cosine", "optional")
RERANKER = Task("a reranker", "rank", "always")
SCORER = Task("a model with one score", "rank", "optional")
CLASSIFIER = Task("a classifier", "top1", "optional")
INFERENCE = Task("a model of natural language inference", "top1", "always")
ANSWERING = Task("a model that answers questions", "top1", "always")
TAGGER = Task("a token classifier", "top1", "never")
LANGUAGE_MODEL = Task("a language model", "perplexity", "never")
# These are given the tokens that they predict, so their perplexity would say nothing.
MASKED_OR_SEQ2SEQ = Task("a language model", "top1", "never")

# By how the name of the model's class ends. The first that matches wins.
HEADS = {
    ("TokenClassification",): TAGGER,
    ("QuestionAnswering", "QuestionAnsweringSimple"): ANSWERING,
    ("Classification", "WithTeacher", "Segmentation", "Detection", "CTC", "Prediction"): CLASSIFIER,
    ("MaskedLM", "WithLMHeadModel", "ConditionalGeneration", "Seq2SeqLM", "MTModel"): MASKED_OR_SEQ2SEQ,
    ("CausalLM", "LMHeadModel", "WithLMHead"): LANGUAGE_MODEL,
}
# Sentence Transformers leaves one of these in the config of a cross-encoder.
CROSS_ENCODER_KEYS = ("sbert_ce_default_activation_function", "sentence_transformers")


def task_of(config: Mapping[str, Any], architecture: str | None = None) -> Task:
    """`architecture` is the class that is built, if not the one that was saved."""
    name = architecture or (config.get("architectures") or [""])[0]
    task = next((task for endings, task in HEADS.items() if name.endswith(endings)), EMBEDDING)
    if task is not CLASSIFIER:
        return task
    labels = [str(label).casefold() for label in (config.get("id2label") or {}).values()]
    if config.get("num_labels", len(labels)) == 1:
        return RERANKER if any(key in config for key in CROSS_ENCODER_KEYS) else SCORER
    return INFERENCE if "entailment" in labels else CLASSIFIER
