"""How often the intervals and verdicts are right: `python -m tests.simulations`."""
