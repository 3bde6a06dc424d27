"""`cf.compare`."""

from itertools import combinations

import polars as pl

from calframe.api.inputs import Data, Table, table_call
from calframe.api.options import open_study
from calframe.api.pairing import check_pairing, model_figures, paired_by
from calframe.api.study import Client, Invalid, Study
from calframe.core.binning import Bins, EdgeRule, Strategy
from calframe.core.columns import Column, Columns, as_role
from calframe.errors import CalframeError, check_share, listed, shown
from calframe.inference.differences import CONTEXT_COLUMNS, DIFFERENCE_COLUMNS, SIDES, VERDICT, differences

_MAX_PAIRS = 5_000


@table_call
def compare(
    data: Data,
    *,
    across: Column = "model",
    baseline: object = None,
    id: Column | None = None,
    by: Columns = None,
    score: Column = "score",
    correct: Column = "correct",
    target: Column | None = None,
    weight: Column | None = None,
    cluster: Column | None = None,
    level: float = 0.95,
    bins: Bins | None = None,
    edge_rule: EdgeRule | None = None,
    strategy: Strategy = "uniform",
    where: str | pl.Expr | None = None,
    invalid: Invalid = "raise",
    client: Client = None,
) -> Table:
    """Whether models' calibration errors differ by more than noise.

    The interval allows for each ECE's bias and for the number of pairs in a group. A model that
    always says its base rate is well calibrated and useless, so accuracy and Brier score stand beside it.

    Parameters
    ----------
    across
        The column that names the models.
    baseline
        The model to compare each of the others with. By default every pair is compared.
    id
        The example that a row is about. It pairs the models' rows, which narrows the interval, and
        warns if their examples differ or repeat. ``cluster`` pairs them too. With neither, the
        models are taken as independent samples.
    data, by, score, correct, target, weight, cluster, level, bins, edge_rule, strategy, where, invalid, client
        As in `summary`.

    Returns
    -------
    polars.DataFrame or polars.LazyFrame
        The keys, ``baseline``, ``candidate``, their ECEs, ``difference`` (candidate minus baseline)
        with ``difference_low`` and ``difference_high``, the candidate's ``verdict`` (``better``,
        ``worse`` or ``undecided``), and both accuracies and Brier scores.

    Examples
    --------
    >>> import calframe as cf
    >>> pairs = cf.compare("data/digits", across="model", baseline="logistic", id="example_id")
    >>> pairs.filter(candidate="naive_bayes")["verdict"].item()
    'worse'
    """
    check_share("level", level, 0.95)
    study = open_study(
        data,
        score=score,
        correct=correct,
        target=target,
        weight=weight,
        by=by,
        cluster=cluster,
        bins=bins,
        edge_rule=edge_rule,
        strategy=strategy,
        where=where,
        invalid=invalid,
        client=client,
    )
    role = as_role(across)
    if role.name in (key.name for key in study.roles.keys):
        raise CalframeError(f"{shown(role.name)} names the models, so it cannot also be a key to group by.")
    dtype = role.dtype(paired_by(study.split_by(role), id).dump.schema)

    def compute(study: Study) -> pl.DataFrame:
        split = paired_by(study.split_by(role), id)
        models = model_figures(split, level, clustered=cluster is not None)
        names = models.figures["part"].unique().sort()
        pairs = _pairs(names, baseline, role.name)
        check_pairing(models, study.keys, dict.fromkeys(names, split), clustered=cluster is not None)
        return differences(models, pairs, study.keys, level).with_columns(verdict=VERDICT)

    columns = {**dict.fromkeys(SIDES, dtype), **DIFFERENCE_COLUMNS, "verdict": pl.String(), **CONTEXT_COLUMNS}
    return study.table(columns, compute, order=SIDES)


def _pairs(names: pl.Series, baseline: object, column: str) -> pl.DataFrame:
    count = len(names)
    if count < 2:
        raise CalframeError(f"A comparison needs two or more models, but {shown(column)} holds: {listed(names)}.")
    if (count - 1 if baseline is not None else count * (count - 1) // 2) > _MAX_PAIRS:
        raise CalframeError(
            f"{shown(column)} has {count:,} values, which makes more than {_MAX_PAIRS:,} pairs. "
            "Name a baseline, or check that this column names the models."
        )
    if baseline is None:
        positions = list(combinations(range(count), 2))
    else:
        # The command line has only text to name it by.
        texts = names.cast(pl.String)
        found = [at for at in range(count) if baseline in (names[at], texts[at], str(names[at]))]
        if not found:
            raise CalframeError(
                f"The baseline {shown(baseline)} is not in {shown(column)}, which holds {listed(names)}."
            )
        positions = [(found[0], other) for other in range(count) if other != found[0]]
    return pl.DataFrame({side: names.gather([pair[at] for pair in positions]) for at, side in enumerate(SIDES)})
