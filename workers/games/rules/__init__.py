"""The built-in games' rules as compiled kernels, each over one position's `Cells`."""
