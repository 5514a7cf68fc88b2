"""Scores that order training data: length, rarity, NSM, coverage, coherence and noise."""
