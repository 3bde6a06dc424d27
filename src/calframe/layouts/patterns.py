"""Several columns, named by a list or by a pattern such as `p_*`."""

import re
from collections.abc import Collection, Sequence

from calframe.core.columns import require_columns
from calframe.messages.errors import CalframeError, quote, quote_list


def match_columns(wanted: str | Sequence[str], present: Collection[str], besides: Collection[str] = ()) -> list[str]:
    """The columns that some names or patterns stand for.

    A column's own name is never read as a pattern. Patterns skip the columns in `besides`.
    """
    found: list[str] = []
    for name in [wanted] if isinstance(wanted, str) else wanted:
        if not is_pattern(name, present):
            found.append(name)
            continue
        pattern = re.compile(".*".join(map(re.escape, name.split("*"))), re.DOTALL)
        matches = [column for column in present if pattern.fullmatch(column) and column not in besides]
        if not matches:
            raise CalframeError(f"No column matches {quote(name)}. The columns are {quote_list(present, 30)}.")
        found += matches
    require_columns(found, present)
    if not found:
        raise CalframeError("Name at least one column.")
    return list(dict.fromkeys(found))


def is_pattern(name: str, present: Collection[str]) -> bool:
    return "*" in name and name not in present


def distinct_endings(columns: Sequence[str], wanted: str | Sequence[str]) -> list[str]:
    """What tells the columns apart: `cat` and `dog` for `p_cat` and `p_dog`."""
    if isinstance(wanted, str) and wanted.count("*") == 1:
        before, after = wanted.split("*")
        columns = [column[len(before) : len(column) - len(after)] for column in columns]
        if not all(column[:1] in "_.-: " for column in columns):
            return columns
    # Cut at a separator or a number, or `p_cat` and `p_car` would become `t` and `r`.
    cuts = (found.end() for found in re.finditer(r"^|[_.\-: ]|\D(?=\d+$)", columns[0]))
    cut = max(at for at in cuts if all(column.startswith(columns[0][:at]) for column in columns))
    return [column[cut:] for column in columns]
