"""A run: the folder and the settings of a model, and keeping them in step with Redis."""
