"""Validation and conversion of raw rows to `Example` and `Output` records."""
