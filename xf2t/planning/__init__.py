"""Sentence planning: partition a set of facts into an ordered list of groups, one per sentence."""
