"""Measuring strength: matches, ratings, and the role that keeps them."""
