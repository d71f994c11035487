"""`up`: which roles run on this machine, and with what."""
