"""The tree search. It knows only a game and an `evaluate` callable."""
