# XAlign sentences on the four GPU nodes of cluster.yaml under ZeRO 2: a compact model of 105M parameters.
#   ray job submit --working-dir . -- python -m xf2t run jobs/xalign-multinode.yaml data=s3://BUCKET/xalign out=s3://BUCKET/runs/xalign
base: xalign.yaml
model:
  pieces: 8000
  width: 768
  heads: 12
  feed_forward: 2048
  encoder_layers: 6
  decoder_layers: 6
train:
  workers: 4
  zero: 2
  optimizer: adamw  # ZeRO 2 flattens the matrices that Muon needs whole.
  batch_tokens: 64000
  learning_rate: 7e-4
  embedding_rate: 7e-3
  warmup_steps: 1000
  checkpoint_every: 1000
