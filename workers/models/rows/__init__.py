"""Proving from a graph's operations that each output row depends on its own input row alone.

Trying a model cannot show this, since some mix their rows only for some inputs. So the graph is run
on facts in place of numbers, and an operation with no rule is taken to mix them.
"""
