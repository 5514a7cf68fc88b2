"""Hyperparameter sweeps on Ray Tune, whose trials share the stages that have the same fingerprint."""
