# The multi-node recipe at the smallest size that leaves time for four injected faults.
base: ../../jobs/xalign-multinode.yaml
device: cpu
model: {pieces: 700, width: 32, heads: 1, feed_forward: 48, encoder_layers: 1, decoder_layers: 1}
train:
  workers: 2
  prompt_score: null
  steps: 100
  batch_tokens: 800
  warmup_steps: 10
  dropout: 0.1
  checkpoint_every: 20
generate: {beams: 1}
