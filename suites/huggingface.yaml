# The architectures of PyTorch's Hugging Face suite, under its names, with no download.
# On accelerators the sizes are that suite's, after its divisors. On CPUs they are smaller.
# Unlike there:
# - tokens are random, a loss is taken only in train, and only decoding has a key-value cache;
# - Electra, MegatronBERT and RoBERTa are decoders, as their causal heads need;
# - Qwen3 decodes 128 tokens, and Whisper runs one forward pass, where both generate;
# - DistillGPT2_generate is added. Blenderbot's conditional model, DeBERTa, GPT-Neo, Llama, Gemma, Mistral
#   and gpt-oss are left out.
name: huggingface

defaults:
  default_precision: {cuda.eval: bf16, cuda.train: amp, default: fp32}

models:
  AlbertForMaskedLM:
    transformers: AlbertForMaskedLM
    batch_size: {cpu: 1, default: 4}
    sequence_length: {cpu: 16, default: 512}
    parameters: 206
    tags: [text]
  AllenaiLongformerBase:
    transformers: LongformerForMaskedLM
    args: {vocab_size: 50265, max_position_embeddings: 4098, type_vocab_size: 1, layer_norm_eps: 1.0e-5}
    batch_size: {cpu: 1, default: 4}
    sequence_length: {cpu: 512, default: 1024}
    parameters: 149
    tags: [text]
  BartForCausalLM:
    transformers: BartForCausalLM
    batch_size: {cpu: 1, default: 4}
    sequence_length: {cpu.eval: 64, cpu.train: 32, default: 1024}
    parameters: 254
    tags: [text]
  BertForMaskedLM:
    transformers: BertForMaskedLM
    batch_size: {cpu: 1, default: 16}
    sequence_length: {cpu.eval: 64, cpu.train: 32, default: 512}
    parameters: 110
    tags: [text]
  BlenderbotForCausalLM:
    transformers: BlenderbotForCausalLM
    batch_size: {cpu: 1, default: 4}
    sequence_length: {cpu: 32, default: 128}
    parameters: 2539
    tags: [text]
  DistilBertForMaskedLM:
    transformers: DistilBertForMaskedLM
    batch_size: {cpu: 1, default: 128}
    sequence_length: {cpu.eval: 64, cpu.train: 32, default: 128}
    parameters: 67
    tags: [text]
  DistillGPT2:
    transformers: GPT2LMHeadModel
    args: {n_layer: 6}
    batch_size: {cpu: 1, default: 16}
    sequence_length: {cpu.eval: 64, cpu.train: 32, default: 512}
    parameters: 82
    tags: [quick, text]
  ElectraForCausalLM:
    transformers: ElectraForCausalLM
    args: {is_decoder: true}
    batch_size: {cpu: 1, default: 32}
    sequence_length: {cpu.eval: 64, cpu.train: 32, default: 512}
    parameters: 14
    tags: [quick, text]
  GPT2ForSequenceClassification:
    transformers: GPT2ForSequenceClassification
    args: {pad_token_id: 0}
    batch_size: {cpu: 1, default: 4}
    sequence_length: {cpu.eval: 64, cpu.train: 32, default: 1024}
    parameters: 124
    tags: [text]
  GPTJForCausalLM:
    transformers: GPTJForCausalLM
    sequence_length: {cpu.eval: 64, cpu.train: 32, default: 128}
    parameters: 6051
    tags: [text]
  GPTJForQuestionAnswering:
    transformers: GPTJForQuestionAnswering
    sequence_length: {cpu.eval: 64, cpu.train: 32, default: 128}
    parameters: 5844
    tags: [text]
  GoogleFnet:
    transformers: FNetForMaskedLM
    batch_size: {cpu: 1, default: 16}
    sequence_length: {cpu.eval: 64, cpu.train: 32, default: 512}
    default_precision: fp32
    parameters: 83
    tags: [text]
  LayoutLMForMaskedLM:
    transformers: LayoutLMForMaskedLM
    batch_size: {cpu: 1, default: 16}
    sequence_length: {cpu.eval: 64, cpu.train: 32, default: 512}
    parameters: 113
    tags: [text]
  M2M100ForConditionalGeneration:
    transformers: M2M100ForConditionalGeneration
    batch_size: {cpu: 1, default: 16}
    sequence_length: {cpu.eval: 64, cpu.train: 32, default: 128}
    parameters: 484
    tags: [text]
  MBartForCausalLM:
    transformers: MBartForCausalLM
    batch_size: {cpu: 1, default: 4}
    sequence_length: {cpu.eval: 64, cpu.train: 32, default: 1024}
    parameters: 254
    tags: [text]
  MT5ForConditionalGeneration:
    transformers: MT5ForConditionalGeneration
    batch_size: {cpu: 1, default: 16}
    sequence_length: {cpu.eval: 64, cpu.train: 32, default: 128}
    parameters: 172
    tags: [text]
  MegatronBertForCausalLM:
    transformers: MegatronBertForCausalLM
    args: {is_decoder: true}
    batch_size: {cpu: 1, default: 4}
    sequence_length: {cpu.eval: 64, cpu.train: 32, default: 512}
    parameters: 334
    tags: [text]
  MobileBertForMaskedLM:
    transformers: MobileBertForMaskedLM
    batch_size: {cpu: 1, default: 128}
    sequence_length: {cpu.eval: 64, cpu.train: 32, default: 128}
    parameters: 37
    tags: [text]
  OPTForCausalLM:
    transformers: OPTForCausalLM
    batch_size: {cpu: 1, default: 2}
    sequence_length: {cpu.eval: 64, cpu.train: 32, default: 2048}
    parameters: 125
    tags: [text]
  PLBartForCausalLM:
    transformers: PLBartForCausalLM
    batch_size: {cpu: 1, default: 8}
    sequence_length: {cpu.eval: 64, cpu.train: 32, default: 1024}
    parameters: 96
    tags: [text]
  PegasusForCausalLM:
    transformers: PegasusForCausalLM
    batch_size: {cpu: 1, default: 32}
    sequence_length: {cpu.eval: 64, cpu.train: 32, default: 128}
    parameters: 254
    tags: [text]
  RobertaForCausalLM:
    transformers: RobertaForCausalLM
    args: {is_decoder: true, max_position_embeddings: 514}
    batch_size: {cpu: 1, default: 16}
    sequence_length: {cpu.eval: 64, cpu.train: 32, default: 512}
    parameters: 125
    tags: [text]
  T5ForConditionalGeneration:
    transformers: T5ForConditionalGeneration
    args: {decoder_start_token_id: 0}
    batch_size: {cpu: 1, default: 4}
    sequence_length: {cpu.eval: 64, cpu.train: 32, default: 1024}
    parameters: 61
    tags: [text]
  T5Small:
    transformers: T5ForConditionalGeneration
    args: {decoder_start_token_id: 0}
    batch_size: {cpu: 1, default: 4}
    sequence_length: {cpu.eval: 64, cpu.train: 32, default: 1024}
    parameters: 61
    tags: [quick, text]
  TrOCRForCausalLM:
    transformers: TrOCRForCausalLM
    batch_size: {cpu: 1, default: 32}
    sequence_length: {cpu.eval: 64, cpu.train: 32, default: 256}
    parameters: 254
    tags: [text]
  XGLMForCausalLM:
    transformers: XGLMForCausalLM
    batch_size: {cpu: 1, default: 8}
    sequence_length: {cpu.eval: 64, cpu.train: 32, default: 128}
    parameters: 564
    tags: [text]
  XLNetLMHeadModel:
    transformers: XLNetLMHeadModel
    batch_size: {cpu: 1, default: 8}
    sequence_length: {cpu.eval: 64, cpu.train: 32, default: 512}
    parameters: 360
    tags: [text]
  YituTechConvBert:
    transformers: ConvBertForMaskedLM
    batch_size: {cpu: 1, default: 16}
    sequence_length: {cpu.eval: 64, cpu.train: 32, default: 512}
    parameters: 106
    tags: [text]
  openai/whisper-tiny:
    transformers: WhisperForConditionalGeneration
    sequence_length: {cpu: 32, default: 128}
    input_shape: {cpu: [80, 300], default: [80, 3000]}
    parameters: 37
    tags: [audio]

  # Decoding with a key-value cache.
  DistillGPT2_generate:
    transformers: GPT2LMHeadModel
    args: {n_layer: 6}
    sequence_length: {cpu: 32, default: 512}
    new_tokens: {cpu: 8, default: 128}
    parameters: 82
    tags: [text, decoding]
  Qwen/Qwen3-0.6B:
    transformers: Qwen3ForCausalLM
    args:
      {hidden_size: 1024, intermediate_size: 3072, num_hidden_layers: 28, num_attention_heads: 16,
       num_key_value_heads: 8, tie_word_embeddings: true}
    sequence_length: {cpu: 32, default: 1000}
    new_tokens: {cpu: 8, default: 128}
    parameters: 596
    tags: [text, decoding]

skip:
  - {model: GoogleFnet, precision: [bf16, fp16], reason: torch has no Fourier transform of this size in 16 bits}
