"""What computes a model."""
