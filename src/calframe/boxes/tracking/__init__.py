"""Which tracked boxes were right, by the rules of MOTChallenge."""
