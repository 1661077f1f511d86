"""Episodes played in the real environment and in dreams. Workers run this code."""
