# XLAlign paragraphs on a GPU: a planner, a compact model of 18M parameters, and policy-gradient tuning.
#   xf2t run jobs/xlalign.yaml data=XALIGN splits=XLALIGN out=runs/xlalign
# For a model to deploy, which holds no entity out, add prepare.train_on_all=true
device: gpu
prepare:
  paragraphs: true
  english_share: 0.25
planner:
  kind: neural
score:
  similarity: corpus
train:
  epochs: 70
  max_steps: 15000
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
  checkpoint_every: 1000
  zero: 0
reinforce:
  steps: 100
  batch_tokens: 6000
  learning_rate: 5e-5
  checkpoint_every: 50
generate:
  length_penalty: 3
  length_ratio: 1.2
evaluate:
  similarity: sentence-transformers/LaBSE
