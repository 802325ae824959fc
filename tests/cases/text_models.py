"""Tiny Hugging Face models with a tokenizer, saved as a user's folder would be."""

import string

import torch
import transformers

LETTERS = [*string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase)]
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *LETTERS]
SIZES = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}


def saved_bert(folder, architecture, **config):
    """Its weights are large enough for the texts' order and segments to show in its answers."""
    torch.manual_seed(0)
    settings = transformers.BertConfig(
        vocab_size=len(VOCABULARY), max_position_embeddings=128, initializer_range=0.3, **SIZES, **config
    )
    module = getattr(transformers, architecture)(settings).eval()
    tokenizer = transformers.BertTokenizer(vocab={token: place for place, token in enumerate(VOCABULARY)})
    module.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return module, tokenizer
