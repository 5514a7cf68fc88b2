# XAlign sentences on a GPU: a compact model of 18M parameters. For more GPUs, add train.workers=N.
#   xf2t run jobs/xalign.yaml data=XALIGN out=runs/xalign
device: gpu
prepare:
  english_share: 0.25
score:
  similarity: corpus
train:
  epochs: 70
  max_steps: 20000
  language_temperature: 2
  batch_tokens: 20000
  learning_rate: 3e-3
  embedding_rate: 3e-2
  weight_decay: 0.1
  dropout: 0.2
  piece_dropout: 0.15
  translation_share: 0.25
  prompt_score: nsm+coverage_score
  supported_validation: true
  checkpoint_every: 2000
  zero: 0
generate:
  length_penalty: 1.5
  length_ratio: 1.6
