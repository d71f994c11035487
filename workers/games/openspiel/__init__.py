"""OpenSpiel's sequential games of perfect information, each as a `Game`."""
