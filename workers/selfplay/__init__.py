"""The actor, which plays the games that the trainer learns from."""
