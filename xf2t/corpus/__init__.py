"""Transformations of a training corpus: splits, paragraphs, reference repair and synthetic data."""
