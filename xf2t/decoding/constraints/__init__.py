"""Decoding constraints: the logits processor, its automata, and the forced prefix."""
