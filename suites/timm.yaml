# The models of PyTorch's timm suite, with no download.
# In eval a model has its test resolution.
# On accelerators the batch sizes are that suite's, after its divisors. On CPUs they are smaller.
# Unlike there, weights are seeded and random, and the loss is cross-entropy and not the output's mean.
name: timm

defaults:
  default_precision: {cuda.eval: bf16, cuda.train: amp, default: fp32}

models:
  adv_inception_v3:
    timm: inception_v3.tf_adv_in1k
    batch_size: {cpu: 2, default: 128}
    parameters: 24
    tags: [vision]
  beit_base_patch16_224:
    timm: beit_base_patch16_224
    batch_size: {cpu: 1, default: 64}
    parameters: 87
    tags: [vision]
  convnextv2_nano.fcmae_ft_in22k_in1k:
    timm: convnextv2_nano.fcmae_ft_in22k_in1k
    input_shape: {eval: [3, 288, 288]}
    batch_size: {cpu: 2, default: 128}
    parameters: 16
    tags: [quick, vision]
  deit_base_distilled_patch16_224:
    timm: deit_base_distilled_patch16_224
    batch_size: {cpu: 1, default: 64}
    parameters: 87
    tags: [vision]
  deit_tiny_patch16_224.fb_in1k:
    timm: deit_tiny_patch16_224.fb_in1k
    batch_size: {cpu: 2, default: 128}
    parameters: 5.7
    tags: [quick, vision]
  dm_nfnet_f0:
    timm: dm_nfnet_f0
    input_shape: {eval: [3, 256, 256]}
    batch_size: {cpu: 1, default: 128}
    parameters: 71
    tags: [vision]
  ghostnet_100:
    timm: ghostnet_100
    args: {drop_rate: 0}
    batch_size: {cpu: 2, default: 512}
    parameters: 5.2
    tags: [vision]
  inception_v3:
    timm: inception_v3
    batch_size: {cpu: 2, default: 128}
    parameters: 24
    tags: [vision]
  mobilenetv2_100:
    timm: mobilenetv2_100
    batch_size: {cpu: 2, default: 128}
    parameters: 3.5
    tags: [quick, vision]
  mobilenetv3_large_100:
    timm: mobilenetv3_large_100
    batch_size: {cpu: 2, default: 512}
    parameters: 5.5
    tags: [vision]
  mobilevit_s:
    timm: mobilevit_s
    batch_size: {cpu: 2, default: 64}
    parameters: 5.6
    tags: [vision]
  nfnet_l0:
    timm: nfnet_l0
    input_shape: {eval: [3, 288, 288]}
    batch_size: {cpu: 1, default: 128}
    parameters: 35
    tags: [vision]
  repvgg_a2:
    timm: repvgg_a2
    batch_size: {cpu: 2, default: 128}
    parameters: 28
    tags: [vision]
  swin_base_patch4_window7_224:
    timm: swin_base_patch4_window7_224
    batch_size: {cpu: 1, default: 64}
    parameters: 88
    tags: [vision]
  tf_efficientnet_b0:
    timm: tf_efficientnet_b0
    batch_size: {cpu: 2, default: 128}
    parameters: 5.3
    tags: [vision]
  visformer_small:
    timm: visformer_small
    batch_size: {cpu: 2, default: 128}
    parameters: 40
    tags: [vision]
  vit_base_patch14_dinov2.lvd142m:
    timm: vit_base_patch14_dinov2.lvd142m
    batch_size: {cpu: 1, default: 128}
    parameters: 87
    tags: [vision]
  vit_base_patch16_siglip_256:
    timm: vit_base_patch16_siglip_256
    batch_size: {cpu: 1, default: 128}
    parameters: 93
    tags: [vision]
