"""Does a part of the rows differ from its reference? Trends and the slice search share this test.

A difference of ECEs would not do: it moves whenever the mix of scores does. docs/methods.md gives the formulas.
"""
