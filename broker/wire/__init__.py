"""Keys, messages, tensors, signatures and errors. Nothing here does I/O."""
