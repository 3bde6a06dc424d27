"""A user's SQL, made to mean what it says of the values that they see."""
