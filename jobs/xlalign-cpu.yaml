# XLAlign paragraphs on two cores: a planner, a compact model of 3M parameters, and policy-gradient tuning.
#   xf2t run jobs/xlalign-cpu.yaml data=XALIGN splits=XLALIGN out=runs/xlalign-cpu
# For a model to deploy, which holds no entity out, add prepare.train_on_all=true
# For the baseline that writes a paragraph in one go, add
#   planner=null reinforce=null generate.length_penalty=1.25
device: cpu
prepare:
  paragraphs: true
  english_share: 0.25
planner:
  kind: neural
model:
  width: 192
  heads: 3
  feed_forward: 384
  encoder_layers: 2
  decoder_layers: 2
score:
  similarity: corpus
train:
  epochs: 10
  max_steps: 9000
  language_temperature: 2
  batch_tokens: 2500
  learning_rate: 4e-3
  embedding_rate: 6e-2
  weight_decay: 0.15
  translation_share: 0.2
  checkpoint_every: 1500
  keep: last
  prompt_score: nsm+coverage_score
  supported_validation: true
  curriculum:
    schedule: annealing
    score: nsm+coverage_score
    phases: 4
reinforce:
  steps: 150
  learning_rate: 2e-4
  checkpoint_every: 50
generate:
  length_penalty: 4
  length_ratio: 1.2
  margin: 4
evaluate:
  similarity: sentence-transformers/LaBSE
