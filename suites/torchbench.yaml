# The TorchBench models that wrap a library's architecture, under their TorchBench names, with no download.
# On accelerators the sizes are TorchBench's. On CPUs they are smaller, because many emulate bf16.
# Unlike there, weights are seeded and random, llava has its class's default size and not 13B weights,
# and the optimizer is SGD, since Adam's default epsilon underflows in pure fp16.
name: torchbench

defaults:
  default_precision: {cuda.eval: fp16, default: fp32}

models:
  resnet18:
    torchvision: resnet18
    cudnn_benchmark: true
    batch_size: {cpu: 2, eval: 8, train: 16}
    parameters: 12
    tags: [quick, vision]
  hf_DistilBert:
    transformers: DistilBertForMaskedLM
    batch_size: {cpu: 1, eval: 1, train: 8}
    sequence_length: {cpu.eval: 128, cpu.train: 32, default: 512}
    parameters: 67
    tags: [quick, text]
  timm_vision_transformer:
    timm: vit_small_patch16_224
    cudnn_benchmark: true
    batch_size: {cpu.eval: 2, cpu.train: 1, default: 32}
    parameters: 22
    tags: [quick, vision]

  alexnet:
    torchvision: alexnet
    cudnn_benchmark: true
    batch_size: {cpu: 2, default: 128}
    parameters: 61
    tags: [vision]
  densenet121:
    torchvision: densenet121
    cudnn_benchmark: true
    batch_size: {cpu: 2, eval: 64, train: 256}
    parameters: 8.0
    tags: [vision]
  mnasnet1_0:
    torchvision: mnasnet1_0
    cudnn_benchmark: true
    batch_size: {cpu: 2, default: 32}
    parameters: 4.4
    tags: [vision]
  mobilenet_v2:
    torchvision: mobilenet_v2
    cudnn_benchmark: true
    batch_size: {cpu: 2, eval: 16, train: 96}
    parameters: 3.5
    tags: [vision]
  mobilenet_v3_large:
    torchvision: mobilenet_v3_large
    cudnn_benchmark: true
    batch_size: {cpu: 2, default: 32}
    parameters: 5.5
    tags: [vision]
  resnet50:
    torchvision: resnet50
    cudnn_benchmark: true
    batch_size: {cpu: 2, default: 32}
    parameters: 26
    tags: [vision]
  resnet152:
    torchvision: resnet152
    cudnn_benchmark: true
    batch_size: {cpu: 2, default: 32}
    parameters: 60
    tags: [vision]
  resnext50_32x4d:
    torchvision: resnext50_32x4d
    cudnn_benchmark: true
    batch_size: {cpu: 2, default: 8}
    parameters: 25
    tags: [vision]
  shufflenet_v2_x1_0:
    torchvision: shufflenet_v2_x1_0
    cudnn_benchmark: true
    batch_size: {cpu: 2, eval: 64, train: 128}
    parameters: 2.3
    tags: [vision]
  squeezenet1_1:
    torchvision: squeezenet1_1
    cudnn_benchmark: true
    batch_size: {cpu: 2, eval: 16, train: 32}
    parameters: 1.2
    tags: [vision]
  vgg16:
    torchvision: vgg16
    cudnn_benchmark: true
    batch_size: {cpu: 1, eval: 4, train: 64}
    parameters: 138
    tags: [vision]

  timm_efficientnet:
    timm: efficientnet_b0
    cudnn_benchmark: true
    batch_size: {cpu: 2, eval: 64, train: 32}
    parameters: 5.3
    tags: [vision]
  timm_nfnet:
    timm: dm_nfnet_f0
    cudnn_benchmark: true
    batch_size: {cpu: 1, default: 128}
    parameters: 71
    tags: [vision]
  timm_regnet:
    timm: regnety_120
    cudnn_benchmark: true
    batch_size: {cpu: 1, default: 32}
    parameters: 52
    tags: [vision]
  timm_resnest:
    timm: resnest14d
    cudnn_benchmark: true
    batch_size: {cpu: 2, default: 32}
    parameters: 11
    tags: [vision]
  timm_vision_transformer_large:
    timm: vit_giant_patch14_224
    cudnn_benchmark: true
    batch_size: {cpu: 1, default: 32}
    parameters: 1013
    tags: [vision]
  timm_vovnet:
    timm: vovnet39a
    cudnn_benchmark: true
    batch_size: {cpu: 2, default: 32}
    parameters: 23
    tags: [vision]

  hf_Albert:
    transformers: AlbertForMaskedLM
    args: {hidden_size: 768, num_attention_heads: 12, intermediate_size: 3072}
    batch_size: {cpu: 1, eval: 1, train: 8}
    sequence_length: {cpu.eval: 64, cpu.train: 32, default: 512}
    parameters: 11
    tags: [text]
  hf_Bart:
    transformers: BartForConditionalGeneration
    args:
      {d_model: 768, encoder_layers: 6, encoder_attention_heads: 12, encoder_ffn_dim: 3072,
       decoder_layers: 6, decoder_attention_heads: 12, decoder_ffn_dim: 3072}
    batch_size: {cpu: 1, eval: 1, train: 4}
    sequence_length: {cpu.eval: 64, cpu.train: 32, default: 512}
    parameters: 139
    tags: [text]
  hf_Bert:
    transformers: BertForMaskedLM
    batch_size: {cpu: 1, eval: 1, train: 4}
    sequence_length: {cpu.eval: 64, cpu.train: 32, default: 512}
    parameters: 110
    tags: [text]
  hf_Bert_large:
    transformers: BertForMaskedLM
    args: {hidden_size: 1024, num_hidden_layers: 24, num_attention_heads: 16}
    batch_size: {cpu: 1, eval: 1, train: 4}
    sequence_length: {cpu.eval: 64, cpu.train: 32, default: 512}
    parameters: 285
    tags: [text]
  hf_BigBird:
    transformers: BigBirdForMaskedLM
    args: {attention_type: block_sparse}
    batch_size: {cpu: 1, eval: 1, train: 2}
    sequence_length: {cpu: 768, eval: 4096, train: 1024} # any shorter, and attention is not sparse
    parameters: 128
    tags: [text]
  hf_GPT2:
    transformers: GPT2LMHeadModel
    batch_size: {cpu: 1, eval: 1, train: 4}
    sequence_length: {cpu.eval: 64, cpu.train: 32, eval: 1024, train: 512}
    parameters: 124
    tags: [text]
  hf_GPT2_large:
    transformers: GPT2LMHeadModel
    args: {n_embd: 1280, n_layer: 36, n_head: 20}
    batch_size: {cpu: 1, eval: 1, train: 4}
    sequence_length: {cpu.eval: 64, cpu.train: 32, eval: 1024, train: 512}
    parameters: 774
    tags: [text]
  hf_Longformer:
    transformers: LongformerForMaskedLM
    args: {vocab_size: 50265, max_position_embeddings: 4098, type_vocab_size: 1, layer_norm_eps: 1.0e-5}
    batch_size: {cpu: 1, eval: 1, train: 2}
    sequence_length: {cpu: 512, eval: 4096, train: 1024} # one window
    parameters: 149
    tags: [text]
  hf_Reformer:
    transformers: ReformerForMaskedLM
    args: {num_buckets: 128}
    batch_size: {cpu: 1, eval: 1, train: 8}
    sequence_length: {cpu.eval: 512, default: 4096} # training needs all of its axial positions
    parameters: 6.0
    tags: [text]
  hf_Roberta_base:
    transformers: XLMRobertaForMaskedLM
    args: {vocab_size: 250002, max_position_embeddings: 514, type_vocab_size: 1, layer_norm_eps: 1.0e-5}
    batch_size: {cpu: 1, eval: 1, train: 4}
    sequence_length: {cpu.eval: 64, cpu.train: 32, default: 512}
    parameters: 278
    tags: [text]
  hf_T5:
    transformers: T5ForConditionalGeneration
    args: {decoder_start_token_id: 0}
    batch_size: {cpu: 1, eval: 1, train: 8}
    sequence_length: {cpu.eval: 64, cpu.train: 32, eval: 2048, train: 1024}
    parameters: 61
    tags: [text]
  hf_T5_base:
    transformers: T5ForConditionalGeneration
    args: {d_model: 768, d_ff: 3072, num_layers: 12, num_heads: 12, decoder_start_token_id: 0}
    batch_size: {cpu: 1, eval: 1, train: 8}
    sequence_length: {cpu.eval: 64, cpu.train: 32, eval: 2048, train: 1024}
    parameters: 223
    tags: [text]
  hf_T5_large:
    transformers: T5ForConditionalGeneration
    args: {d_model: 1024, d_ff: 4096, num_layers: 24, num_heads: 16, decoder_start_token_id: 0}
    batch_size: {cpu: 1, eval: 1, train: 2}
    sequence_length: {cpu.eval: 64, cpu.train: 32, default: 512}
    parameters: 738
    tags: [text]
  hf_T5_generate:
    transformers: T5ForConditionalGeneration
    args: {decoder_start_token_id: 0}
    sequence_length: {cpu: 64, default: 2048}
    new_tokens: {cpu: 8, default: 256}
    parameters: 61
    tags: [text, decoding]
  hf_Whisper:
    transformers: WhisperForAudioClassification
    batch_size: {cpu: 1, default: 8}
    input_shape: {cpu: [80, 300], default: [80, 3000]}
    parameters: 7.8
    tags: [audio]
  hf_distil_whisper:
    transformers: WhisperForAudioClassification
    args: {d_model: 1024, encoder_layers: 24, encoder_attention_heads: 16, encoder_ffn_dim: 4096}
    batch_size: {cpu: 1, eval: 1, train: 8}
    input_shape: {cpu: [80, 300], default: [80, 3000]}
    parameters: 306
    tags: [audio]
  llama_v2_7b_16h:
    transformers: LlamaForCausalLM
    args: {num_hidden_layers: 16}
    sequence_length: {cpu: 32, eval: 512, train: 128}
    parameters: 3500
    tags: [text]
  llava:
    transformers: LlavaForConditionalGeneration
    sequence_length: {cpu: 32, default: 512}
    parameters: 7063
    tags: [text]
  moondream:
    transformers: PhiForCausalLM
    sequence_length: {cpu: 32, default: 512}
    parameters: 1418
    tags: [text]
