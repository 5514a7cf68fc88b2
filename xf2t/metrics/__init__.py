"""Evaluation metrics for generated text: overlap, xPARENT, faithfulness and significance tests."""
