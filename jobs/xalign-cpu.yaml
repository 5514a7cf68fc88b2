# XAlign sentences on two cores: a compact model of 3M parameters.
#   xf2t run jobs/xalign-cpu.yaml data=XALIGN out=runs/xalign-cpu
device: cpu
prepare:
  english_share: 0.25
model:
  width: 192
  heads: 3
  feed_forward: 384
  encoder_layers: 2
  decoder_layers: 2
score:
  similarity: corpus
train:
  epochs: 4.5
  max_steps: 9000
  language_temperature: 2
  batch_tokens: 2500
  learning_rate: 4e-3
  embedding_rate: 6e-2
  weight_decay: 0.15
  translation_share: 0.2
  checkpoint_every: 1000
  keep: last
  prompt_score: nsm+coverage_score
  supported_validation: true
  curriculum:
    schedule: annealing
    score: nsm+coverage_score
    phases: 6
generate:
  length_penalty: 2
  length_ratio: 1.2
  margin: 2
