"""The built-in residual network."""
