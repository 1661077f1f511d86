"""Send hyperparameters, scalars and images to JSON Lines, TensorBoard and hosted trackers."""
