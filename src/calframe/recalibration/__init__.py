"""Maps from a score to a better-calibrated one: fitting them from sums, storing them, and applying them."""
