"""The VAE, the MDN-RNN and the controller. They know tensors, not environments or files."""
