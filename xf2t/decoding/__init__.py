"""Beam search and sampling over a T5 decoder, with logits processors and one backend per device."""
