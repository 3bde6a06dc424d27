"""Print the tables of docs/simulations.md."""

import sys
from itertools import product

from tests.simulations import judging, monitoring, production, sweeps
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


def recall():
    cases = [*product((50, 300, 3000), [0]), *product((30, 100, 1000), (0.3, 0.9))]
    rows = ((f"{events:,}", str(shared), *judging.recall_thresholds(events, shared, 2000)) for events, shared in cases)
    table("Recall", ["Events or clusters", "Shared", "Missed", "Missed without --cluster", "True recall"], rows)


def lopsided():
    rows = (
        (case, *(judging.lopsided_false_alarms(case, rows, 2000) for rows in (10, 20, 50, 200, 1000, 3000)))
        for case in judging.LOPSIDED
    )
    table("False alarms on lopsided data", ["Rows", "10", "20", "50", "200", "1,000", "3,000"], rows)
    sizes = (10, 20, 30, 100)
    table(
        "Unequal clusters",
        ["Clusters", *map(str, sizes)],
        [("coverage", *(judging.few_cluster_coverage(size, 2000, 2000) for size in sizes))],
    )
    compared, failed = judging.alarms_among_groups(50, 400)
    print(
        f"\nAmong 50 equal groups, compare gives any verdict in {compared:.1%} of trials, "
        f"and a gate fails {failed:.1%}."
    )


def risk():
    def worst(kind, risks, clusters=60):
        cases = enumerate(product(risks, judging.CHANCES, (500, 4000)))
        found = [
            judging.risk_coverage(risk, chance, kind, rows, 1000, seed, clusters)
            for seed, (risk, chance, rows) in cases
        ]
        name = f"{clusters} {kind}, {risks[0]}" if len(risks) == 1 else kind
        covered = ([each[figure] for each in found if each[figure] is not None] for figure in judging.WITH_INTERVALS)
        return name, *(min(shares, default="null") for shares in covered)

    designs = [(kind, list(judging.RISKS)) for kind in ("plain", "weighted")]
    designs += [
        ("unequal clusters", risks) for risks in (["common events", "five values"], ["rare events"], ["rare misses"])
    ]
    designs += [("unequal clusters", ["rare events"], 20)]
    table(
        "Worst coverage",
        ["Design", *judging.WITH_INTERVALS],
        (worst(*case) for case in designs),
    )


def sampled():
    def worst(sampling, kind):
        found = [
            judging.sampled_coverage(sampling, each, kind, 500, seed=at) for at, each in enumerate(judging.CHANCES)
        ]
        covered = ([each[0][name] for each in found if each[0][name] is not None] for name in judging.WITH_INTERVALS)
        coverages = (min(shares, default="null") for shares in covered)
        return f"{sampling}, {kind}", *coverages, f"{found[0][1]:.2f}", "" if "clusters" in kind else found[0][2]

    cases = [*product(list(judging.SAMPLINGS)[:1], judging.DESIGNS), *product(list(judging.SAMPLINGS)[1:], ["plain"])]
    heads = ["Sampling", *judging.WITH_INTERVALS, "O/E's width", "Spiegelhalter"]
    table("Worst coverage after sampling", heads, (worst(*case) for case in cases))
    rows = (
        (kind, judging.noisy_label_coverage(kind, 2000)["slope"], judging.sharpened_model_found(kind, 1000))
        for kind in judging.DESIGNS
    )
    table("Noisy labels, and a sharpened model", ["Design", "Slope covered", "Sharpened model found"], rows)


def metrics():
    names = ("brier", "log_loss", "accuracy", "auc")

    def worst(kind, rows):
        return f"{kind}, {rows:,} rows", *(
            max(
                judging.metric_false_alarms(name, risk, kind, rows, 1000, seed)
                for seed, risk in enumerate(judging.RISKS)
            )
            for name in names
        )

    table("Worst false alarms", ["Design", *names], (worst(*case) for case in product(judging.DESIGNS, (200, 2000))))
    ranked = ("ece", "brier", "auc")
    rows = (
        (f"{models} models", *(judging.best_among_tied(name, models, 1000, 200) for name in ranked))
        for models in (3, 30)
    )
    table("The true best among the tied", ["Ranking", *ranked], rows)


def runs():
    counts, trials = (2, 3, 5), 400

    def worst_coverage(kind, count):
        shapes = enumerate([(0, 0), (0, 0.3), (0.45, 0.1), (0.45, 0.3)])
        return min(min(sweeps.run_coverage(*shape, count, kind, trials, seed=seed).values()) for seed, shape in shapes)

    def worst_verdicts(kind, count, **options):
        shapes = enumerate([(0, 0), (0, 0.3), (0.45, 0.1), (0.45, 0.3)])
        rates = (
            sweeps.run_verdicts([(*shape, count)] * 2, kind, trials, seed=seed, **options) for seed, shape in shapes
        )
        return max(max(each.values()) for each in rates)

    def against(other, count):
        return max(sweeps.run_verdicts([(0.45, 0.3, other), (0.45, 0.3, count)], "plain", trials).values())

    def power(count):
        return sweeps.run_verdicts([(0.2, 0.1, count), (0.45, 0.1, count)], "plain", trials)["ece"]

    heads = ["Runs", *map(str, counts)]
    table("Coverage with runs", heads, ((kind, *(worst_coverage(kind, n) for n in counts)) for kind in judging.DESIGNS))
    rows = [(kind, *(worst_verdicts(kind, n) for n in counts)) for kind in judging.DESIGNS]
    rows += [
        ("unpaired", *(worst_verdicts("plain", n, id="") for n in counts)),
        ("against one run", *(against(1, n) for n in counts)),
        ("against ten runs", *(against(10, n) for n in counts)),
        ("runs pooled", *(worst_verdicts("plain", n, pool="seed") for n in counts)),
        *zip(("real seeds", "real seeds, pooled"), *(sweeps.network_verdicts(n, trials) for n in counts), strict=True),
        ("power", *map(power, counts)),
    ]
    table("False verdicts with runs", heads, rows)


def averages():
    shapes = {
        "5 equal": (5, False, 1),
        "80 Zipf": (80, True, 1),
        "1,000 Zipf": (1000, True, 1),
        "5 equal, 3 runs": (5, False, 3),
    }

    def cell(kind, groups, zipf, count):
        rates = [
            sweeps.category_means(groups, zipf, shift, kind, 200, count, seed=at) for at, shift in enumerate((0, 0.45))
        ]
        return f"{min(each[0] for each in rates):.1%} / {max(each[1] for each in rates):.1%}"

    rows = ((kind, *(cell(kind, *shape) for shape in shapes.values())) for kind in judging.DESIGNS)
    table("Means over categories: coverage / false verdicts", ["Groups", *shapes], rows)
    classes = (2, 10, 50)
    coverage = (min(sweeps.class_mean_coverage(count, sharpness, 200) for sharpness in (1, 1.5)) for count in classes)
    table("Means over classes", ["Classes", *map(str, classes)], [("coverage", *coverage)])
    figures = (f"{each:.4f}" for each in sweeps.clustered_floor(400))
    table("Noise floor in clusters", ["", "ECE", "Floor", "Clusters ignored"], [("calibrated", *figures)])


def trends():
    def row(kind):
        cases = enumerate(product(judging.RISKS, ("calibrated", "too extreme")))
        trials = 100 if "clusters" in kind else 500
        alarms = [
            [monitoring.trends(*case, kind, trials, mix_moves=moves, seed=seed)[0] for moves in (False, True)]
            for seed, case in cases
        ]
        return (
            kind,
            *map(max, zip(*alarms, strict=True)),
            monitoring.trends("common events", "calibrated", kind, trials, shift=0.5)[1],
        )

    table("Trends", ["Rows", "False alarms", "With a moving mix", "Change placed"], map(row, judging.DESIGNS))


def in_production():
    def cell(rates, has_change):
        last = rates["placed" if has_change else "lasting"]
        return " / ".join(f"{100 * share:.0f}" for share in (rates["changed"], rates["beyond"], last))

    def rates(name, kind):
        runs = [production.trend_rates(name, kind, 50, seed) for seed in range(1 if "clusters" in kind else 6)]
        return {key: sum(run[key] for run in runs) / len(runs) for key in runs[0]}

    rows = (
        (name, *(cell(rates(name, kind), shape.change) for kind in judging.DESIGNS))
        for name, shape in production.TRENDS.items()
    )
    table("Changed / worse or better / lasting, in percent", ["Shape", *judging.DESIGNS], rows)
    print(f"\nA step of 0.02 at a million a day: {cell(production.a_million_a_day(0.02, 300), False)}")


def sizes():
    cases = list(product((-0.5, -4), (0, 0.5, 2, -2)))
    covered = (
        min(production.shift_coverage(*case, kind, 1000, 300 if "clusters" in kind else 1000) for case in cases)
        for kind in judging.DESIGNS
    )
    table("Worst coverage", ["Figure", *judging.DESIGNS], [("shift", *covered)])
    rows = (
        (
            name,
            *(" / ".join(f"{100 * x:.0f}" for x in production.slice_rates(name, kind, 50)) for kind in judging.DESIGNS),
        )
        for name in production.SLICES
    )
    table("Found first / the only finding, in percent", ["Fault", *judging.DESIGNS], rows)


def searches():
    def row(kind):
        trials = 100 if "clusters" in kind else 200
        alarms = (
            max(
                monitoring.searches(risk, chance, kind, trials, seed=seed)[0] for seed, risk in enumerate(judging.RISKS)
            )
            for chance in ("calibrated", "too extreme")
        )
        return kind, *alarms, monitoring.searches("common events", "calibrated", kind, 100, shift=1.2)[1]

    table(
        "The slice search",
        ["Rows", "Calibrated", "Evenly miscalibrated", "Planted slice first"],
        map(row, judging.DESIGNS),
    )


def tracks():
    rows = (
        (f"{count:,}", f"{shared:g}", *judging.clustered_thresholds(count, shared, 400))
        for count, shared in product((100, 400, 1500), (0.5, 0.95))
    )
    table("Thresholds on tracks", ["Tracks", "Shared", "Missed", "Missed without the cluster", "Coverage"], rows)


_ALL = (
    intervals,
    comparisons,
    lopsided,
    risk,
    sampled,
    metrics,
    runs,
    averages,
    slices,
    trends,
    in_production,
    sizes,
    searches,
    threshold,
    tracks,
    recall,
)
SUITES = {suite.__name__: suite for suite in _ALL}

if __name__ == "__main__":
    for name in sys.argv[1:] or SUITES:
        SUITES[name]()
