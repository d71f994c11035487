"""Keeping one batch's memory for the next."""

_LARGE_BLOCK = 31 << 20  # glibc follows those of up to 32 MB


def keep_freed_memory() -> None:
    """glibc hands large blocks back to the system, so that each batch faults them in again.

    That can be a third of a PyTorch model's time. Once it has freed a block, it keeps smaller
    ones, and up to twice as much in all: see mallopt(3), on the dynamic threshold.
    """
    bytes(_LARGE_BLOCK)
