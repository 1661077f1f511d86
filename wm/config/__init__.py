"""Experiment configs: the schema, and reading files as people write them."""
