"""Pydantic config classes for jobs and their stages, and the YAML loader that validates them."""
