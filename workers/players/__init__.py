"""Whatever picks moves: the anchors, and a search joined to a network."""
