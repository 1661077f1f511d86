"""What acts in a real environment: a policy behind the environment's interface."""
