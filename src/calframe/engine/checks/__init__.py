"""What a tally shows about the data. `registry.py` lists the checks."""
