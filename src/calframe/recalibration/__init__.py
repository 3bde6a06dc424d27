"""Maps from a score to a better one, fitted from sums."""
