name: xla_variants
models:
  resnet18: {torchvision: resnet18, batch_size: 1}
  transformer: {factory: "models.py:transformer", batch_size: 1}
  mnist:
    factory: models.py:mnist
    batch_size: 64
    # Capturable Adam ends each weight's update with addcdiv(value=1).
    optimizer: {name: Adam, lr: 0.001, capturable: true}
