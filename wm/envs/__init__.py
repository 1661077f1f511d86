"""Environments, and the translation between their spaces and the models' arrays."""
