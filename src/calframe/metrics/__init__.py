"""From sums to figures and their intervals."""
