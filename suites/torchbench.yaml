# TorchBench's models under their TorchBench names, with seeded weights and no download.
# On accelerators the sizes are TorchBench's. On CPUs they are smaller, because many emulate bf16.
name: torchbench

defaults:
  default_precision: {cuda.eval: fp16, default: fp32}

models:
  resnet18:
    torchvision: resnet18
    batch_size: {eval: 8, train: 16, cpu: 2}
    tags: [quick, vision]
  hf_DistilBert:
    transformers: DistilBertForMaskedLM
    batch_size: {eval: 1, train: 8, cpu: 1}
    sequence_length: {cpu.eval: 128, cpu.train: 32, default: 512}
    tags: [quick, text]
  timm_vision_transformer:
    timm: vit_small_patch16_224
    batch_size: {cpu.eval: 2, cpu.train: 1, default: 32}
    tags: [quick, vision]
