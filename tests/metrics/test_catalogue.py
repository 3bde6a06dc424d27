"""A metric declares every sum that it needs, so it does not lean on those that are asked for beside it."""

import polars as pl
import pytest

import calframe as cf
from calframe.metrics.catalogue import CATALOGUE
from tests.rows import ON_ANY_ROWS, one_model

ROWS = one_model(400).with_columns(
    w=pl.col("category") + 1.0, pair=pl.col("id") // 2, z=(pl.col("score") / (1 - pl.col("score"))).log()
)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*assumes independent rows")
@pytest.mark.parametrize("options", [{"cluster": "pair"}, {"weight": "w"}, {"logits": "z", "label": "correct"}])
def test_each_metric_gives_alone_what_it_gives_among_the_others(options):
    together = cf.summary(ROWS, metrics=ON_ANY_ROWS, **options).select(ON_ANY_ROWS).row(0, named=True)
    alone = {name: cf.summary(ROWS, metrics=[name], **options)[name].item() for name in ON_ANY_ROWS}
    # Those on the order of the scores are approximate, and gain a little from the finer cells of the others.
    assert alone == pytest.approx(together, abs=0.005)
    exact = [name for name in ON_ANY_ROWS if not CATALOGUE[name].order]
    assert [alone[name] for name in exact] == pytest.approx([together[name] for name in exact], abs=1e-9)
