"""The method made durable: the run folder, its formats, checkpoints, lineage and results."""
