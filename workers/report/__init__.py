"""One diagnosis of a model's fleet, shared by `status` and the live view."""
