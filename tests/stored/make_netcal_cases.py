"""Write netcal.jsonl. It needs `pip install netcal`, which brings torch; run it as a script."""

import json
from pathlib import Path

import numpy as np
from netcal.metrics import ECE

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    cases = []
    for number in range(180):
        rows, bins = int(rng.integers(8, 60)), int(rng.choice([2, 5, 7, 10, 15, 20, 50]))
        scores = rng.beta(*[(6, 0.6), (0.4, 0.4), (1, 4)][number % 3], rows).round(9).clip(1e-9, 1 - 1e-9)
        on_edges = number >= 110
        if on_edges:
            edges = np.r_[np.linspace(0, 1, bins + 1), np.arange(bins + 1) / bins]
            scores = np.where(rng.random(rows) < 0.5, rng.choice(edges, rows), scores.round(2))
        correct = (rng.random(rows) < scores**1.5).astype(int)
        # netcal refuses outcomes that are all alike.
        correct[:2] = 0, 1
        ece = float(ECE(bins).measure(scores, correct))
        cases.append(
            {"bins": bins, "on_edges": on_edges, "ece": ece, "score": scores.tolist(), "correct": correct.tolist()}
        )
    lines = (json.dumps(case, separators=(",", ":")) + "\n" for case in cases)
    Path(__file__).with_name("netcal.jsonl").write_text("".join(lines))
