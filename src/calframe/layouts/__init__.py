"""How a table yields a score and an outcome. `table.py` lists the layouts."""
