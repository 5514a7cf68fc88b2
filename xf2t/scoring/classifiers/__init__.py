"""The binary coverage and coherence classifiers, as logistic heads or fine-tuned encoders."""
