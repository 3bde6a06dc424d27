"""All that calframe knows of other programs' outputs, each in one place. `registry.py` lists them."""
