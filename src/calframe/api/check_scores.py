"""`cf.check_scores`."""

from calframe.api.inputs import Data
from calframe.api.options import open_study
from calframe.api.study import Study
from calframe.core.columns import Column
from calframe.execution.diagnosis import check_rules, check_steps


def check_scores(data: Data, *, score: Column = "score") -> None:
    """Refuse scores that are null, NaN or outside [0, 1]. It reads the rows at once, even lazy ones.

    Parameters
    ----------
    data, score
        As in `summary`.

    Raises
    ------
    CalframeError
        With the first bad value, how many there are, and the likely fix.

    Examples
    --------
    >>> import calframe as cf
    >>> import polars as pl
    >>> try:
    ...     cf.check_scores(pl.DataFrame({"score": [95.0, 80.0, 0.5]}))
    ... except cf.CalframeError as error:
    ...     print(error)
    Column 'score' must hold scores in [0, 1], but 2 of 3 rows do not. The first bad value is 95.0. If these
    are percentages, ...
    """

    def check(study: Study) -> None:
        check_steps(study.dump, study.runner, strict_only=True)
        check_rules(study.dump, study.roles.rules(study.dump.schema), study.runner, droppable=False)

    study = open_study(data, score=score, correct=None)
    study.require_rows("Checking scores")
    study.run(check)
