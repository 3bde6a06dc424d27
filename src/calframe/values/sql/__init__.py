"""Users' SQL, rewritten so that it means the same whichever types the values are stored in."""
