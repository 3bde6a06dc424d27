"""Write loans.parquet: two simulated risk models on half a year of loans, of which about 2% default."""

from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit

ROWS, DAYS, CHANGE = 60_000, 182, 119

rng = np.random.default_rng(0)
day, age = np.sort(rng.integers(0, DAYS, ROWS)), rng.integers(21, 76, ROWS)
region = rng.choice(["north", "east", "south", "west"], ROWS)
logit = rng.normal(-4.6, 1.3, ROWS)
# From 4 May, older borrowers in the south default far more often than either model knows.
shift = 2.4 * ((day >= CHANGE) & (region == "south") & (age > 55))
loans = pl.DataFrame(
    {
        "loan_id": np.arange(ROWS),
        "day": np.datetime64(date(2026, 1, 5)) + day,
        "region": region,
        "age": age,
        "channel": rng.choice(["branch", "online"], ROWS),
        "defaulted": rng.random(ROWS) < expit(logit + shift),
    }
)
models = {"current": logit, "legacy": 0.8 * logit - 1.9 + rng.normal(0, 0.9, ROWS)}
rows = pl.concat(
    loans.with_columns(model=pl.lit(name), risk=expit(x).round(4).clip(1e-4)) for name, x in models.items()
)
rows.sort("loan_id", "model").write_parquet(Path(__file__).parent / "loans.parquet", compression_level=19)
