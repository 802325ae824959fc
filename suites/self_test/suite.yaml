# The models of `benchgrid doctor --prove`. None needs a download.
name: self_test
models:
  convnet: {factory: models.py:convnet, batch_size: 8}
  mlp: {factory: models.py:mlp, batch_size: 32}
  batches: {factory: models.py:batches, batch_size: 32}
  branches: {factory: models.py:branches, batch_size: 32}
  killed: {factory: models.py:killed, batch_size: 32}
  too_large: {factory: models.py:too_large, batch_size: 32}
  decoder:
    transformers: GPT2LMHeadModel
    args: {n_layer: 1, n_head: 2, n_embd: 64, vocab_size: 128}
    sequence_length: 16
    new_tokens: 6
