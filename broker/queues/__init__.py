"""Requests and episodes, as their consumers see them."""
