"""Verification of generated sentences against their facts, which yields support scores and flags."""
