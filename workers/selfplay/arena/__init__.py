"""Measuring strength: players, matches, ratings, and the role that keeps them up to date."""
