"""Working out which columns are the scores and the outcome. Names propose, and values decide."""
