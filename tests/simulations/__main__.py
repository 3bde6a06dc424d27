"""Print the tables of docs/uncertainty.md and docs/thresholds.md."""

import sys
from itertools import product

from tests.simulations.experiments import (
    CEILINGS,
    SHAPES,
    TRUTHS,
    VARIANTS,
    coverage,
    planted_slices,
    thresholds,
    verdicts,
)

TRIALS = {200: 2000, 2000: 1000, 50_000: 300}
PAIRS = [
    ("sharp", "uniform"),
    ("sharp", "middling"),
    ("confident", "bimodal"),
    ("rare events", "uniform"),
    ("confident", "confident"),
]


def table(title, heads, rows):
    print(f"\n### {title}\n\n| {' | '.join(heads)} |\n|---|{'--:|' * (len(heads) - 1)}")
    for name, *cells in rows:
        print(
            f"| {name} | {' | '.join(cell if isinstance(cell, str) else f'{cell:.1%}' for cell in cells)} |", flush=True
        )


def intervals():
    def worst(variant, rows):
        cases = enumerate(product(SHAPES, TRUTHS))
        return min(coverage(shape, truth, variant, rows, TRIALS[rows], seed) for seed, (shape, truth) in cases)

    rows = ((variant, *(worst(variant, rows) for rows in TRIALS)) for variant in VARIANTS)
    table("Worst coverage", ["Rows", *(f"{rows:,}" for rows in TRIALS)], rows)


def comparisons():
    def worst(pairing, rows):
        cases = [(pair, (0, 0), bins) for pair in PAIRS for bins in (10, 50)] + [
            (PAIRS[0], (0, 0), 200),
            (PAIRS[-1], (0.05, 0.05), 10),
        ]
        return max(
            sum(verdicts(pair, errors, pairing, rows, TRIALS[rows], bins, seed))
            for seed, (pair, errors, bins) in enumerate(cases)
        )

    def power(pairing):
        return verdicts(PAIRS[-1], (0.02, 0.04), pairing, 2000, 1000)[0]

    pairings = ("paired", "independent", "clustered", "weighted", "quantile bins", "soft targets")
    rows = ((pairing, *(worst(pairing, rows) for rows in TRIALS), power(pairing)) for pairing in pairings)
    table("Worst false alarms, and power", ["Rows", *(f"{rows:,}" for rows in TRIALS), "Power"], rows)


def slices():
    top, raw, alarms = planted_slices(200)
    print(
        f"\nOf 5 planted slices the top five hold {top:.1f}; by raw ECE, {raw:.1f}. "
        f"A sound slice is flagged in {alarms:.1%} of trials."
    )


def threshold():
    def row(ceiling, rows):
        results = [
            thresholds(shape, ceiling, rows, trials=1000 if rows < 50_000 else 400)
            for shape in ("confident", "bimodal")
        ]
        missed, kept, preset = zip(*results, strict=True)
        return ceiling, f"{rows:,}", max(missed), sum(kept) / 2, sum(preset) / 2

    rows = (row(*case) for case in product(CEILINGS, (500, 5000, 50_000)))
    table("Thresholds", ["Accuracy", "Rows", "Missed", "Coverage", "Coverage of 20 preset levels"], rows)


SUITES = {suite.__name__: suite for suite in (intervals, comparisons, slices, threshold)}

if __name__ == "__main__":
    for name in sys.argv[1:] or SUITES:
        SUITES[name]()
