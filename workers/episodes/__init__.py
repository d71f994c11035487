"""`plyfleet episodes`: the stored games of a run, shown, exported and imported."""
