"""OpenSpiel's sequential games of perfect information, each as a `Game`.

The sides are player0, player1 and so on. An even share of a constant sum is an outcome of 0, and
without one the middle of the returns' range is. The board is uint8 if seeded games show only 0 and
1, and else float32. A wrapper, such as misere, is judged by the game that it makes.
"""
