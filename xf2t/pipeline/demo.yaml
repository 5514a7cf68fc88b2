# The job behind `xf2t demo`: every stage, with the smallest model that learns the synthetic corpus.
prepare:
  paragraphs: true
model:
  pieces: 2000
  width: 128
  heads: 2
  feed_forward: 256
  encoder_layers: 2
  decoder_layers: 2
planner:
  epochs: 3
  width: 24
score:
  scores: [length, rarity, nsm, coverage, coherence, noise]
  similarity: corpus
  coverage:
    most_examples: 2000
  coherence:
    most_examples: 2000
  noise:
    noisy: {steps: 200, batch_tokens: 2000, learning_rate: 5e-3}
    denoised: {steps: 40, batch_tokens: 2000}
train:
  steps: 400
  batch_tokens: 2000
  learning_rate: 5e-3
  embedding_rate: 2e-2
  warmup_steps: 40
  checkpoint_every: 400
  prompt_score: coverage
  curriculum:
    schedule: probabilistic
    score: noise
    phases: 4
reinforce:
  steps: 5
  batch_tokens: 1000
