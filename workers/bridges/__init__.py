"""Bridges to programs that speak a protocol of their own."""
