"""Which model is better, and is it good enough: `compare`, `rank` and `gate`."""
