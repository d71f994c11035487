"""The servers that plyfleet is measured against. Each is a program that listens on loopback."""
