"""Trying a suggestion on the first rows, before it is printed."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import polars as pl

from calframe.core.rules import Rule
from calframe.io.dataset import Dataset
from calframe.io.runner import Runner
from calframe.messages.errors import BadRowsError, CalframeError, silence_messages
from calframe.messages.suggestions import TrialResult, use_call
from calframe.prepare.bad_rows import check_rules, check_steps

_ROWS = 2_000


def try_changes(
    read: Callable[[Mapping[str, Any]], tuple[Dataset, Sequence[Rule]]],
    options: Mapping[str, Any],
    changes: Mapping[str, Any],
) -> TrialResult:
    """Try a call's options, with these changes, on the first rows.

    `read` opens the table with some options, and gives the rules that its rows must then keep.
    """
    changed = {**options, **changes}
    try:
        with silence_messages(), use_call(None):
            dataset, rules = read(changed)
            for step in dataset.steps:
                step.prepare()
            check_steps(dataset.head(_ROWS), Runner())
            check_rules(dataset.head(_ROWS), rules, Runner())
    except BadRowsError as error:
        if changed.get("invalid") == "drop":
            return "works"
        return "has bad rows" if error.are_strays else "fails"
    except (CalframeError, pl.exceptions.PolarsError):
        return "fails"
    return "works"
