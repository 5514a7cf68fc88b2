# The papers' set-up: mT5-small, one script per language family, Adafactor at 1e-3 with linear decay.
#   xf2t run jobs/mt5-small.yaml data=XALIGN out=runs/mt5-small
device: gpu
model:
  pretrained: google/mt5-small
  script: family
train:
  epochs: 30
  batch_tokens: 6000
  optimizer: adafactor
  learning_rate: 1e-3
  warmup_steps: 0
  decay_share: 1
  weight_decay: 0
  dropout: 0.1
  label_smoothing: 0
  checkpoint_every: 1000
  zero: 0
  supported_validation: true
  curriculum:
    schedule: annealing
    score: coverage_score
generate:
  beams: 5
