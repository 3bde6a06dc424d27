"""How a table yields a score and an outcome. `registry.py` lists the layouts."""
