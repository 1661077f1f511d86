"""The run folder: safe files, checkpoints, and the record of what made each stage."""
