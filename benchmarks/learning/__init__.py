"""How fast a run learns: against fixed opponents, and beside an earlier commit."""
