"""Options and data in, an evaluation out. `steps.py` lists what is decided, in order."""
