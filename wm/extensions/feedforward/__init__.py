"""V and M for observations that are short and tell the whole state: no VAE, and no memory."""
