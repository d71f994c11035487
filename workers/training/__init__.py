"""The trainer: episodes in, versions out. Importing this package loads no TensorFlow."""
