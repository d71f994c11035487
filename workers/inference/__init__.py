"""The batching loop: requests in, one model call for many of them, replies out."""
