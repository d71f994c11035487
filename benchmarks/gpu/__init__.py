"""Whether this machine's GPU serves, swaps and trains rightly, and how near its bare speed."""
