"""Spelling of English names in the target languages, and the placeholders that stand for them."""
