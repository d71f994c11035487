"""Search, and the roles that play games with it."""
