"""Models: the `Model` interface, where models come from, and the runtimes that run them."""
