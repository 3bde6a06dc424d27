"""A suggestion is the user's whole call with some options changed, tried before it is printed."""

import json
import os
import re
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import islice
from typing import Any, Literal, TypeAlias

from calframe.messages.errors import escape_unprintable, spell_option

TrialResult: TypeAlias = Literal["works", "has bad rows", "fails"]
"""How a call went on the first rows. One that has bad rows works once they are dropped."""
Trial: TypeAlias = Callable[[Mapping[str, Any]], TrialResult]
"""Tries a call on its first rows, with these options changed."""

MOST_SUGGESTIONS = 5
_OTHER_SPELLINGS = {
    **dict.fromkeys(("y_true", "y", "truth"), "label"),
    **dict.fromkeys(("y_prob", "y_proba", "y_score", "prob", "proba", "confidence", "risk"), "score"),
    **dict.fromkeys(("y_pred", "prediction"), "predicted"),
    **dict.fromkeys(("n_bins", "num_bins"), "bins"),
    **dict.fromkeys(("group", "group_by", "groupby"), "by"),
    **{"pos_label": "positive", "sample_weight": "weight", "groups": "cluster", "filter": "where", "alpha": "level"},
}
"""What scikit-learn and others call our options."""


@dataclass(frozen=True)
class Fix:
    """A change of options that would mend a problem."""

    meaning: str
    """The condition under which to use the fix, such as "If these are percentages", with no full stop.

    The command is printed under it.
    """
    sets: Mapping[str, Any] = field(default_factory=dict)
    """Options that replace the user's own. None takes one away."""
    adds: Mapping[str, Any] = field(default_factory=dict)
    """What is added to the user's own options: a key for `by`, a condition for `where` or formulas for `derive`."""

    def __add__(self, other: "Fix") -> "Fix":
        meaning = self.meaning if self.meaning == other.meaning else f"{self.meaning}. {other.meaning}"
        return Fix(meaning, {**self.sets, **other.sets}, {**self.adds, **other.adds})


DROP = Fix("To leave such rows out and count them", {"invalid": "drop"})


@dataclass(eq=False, kw_only=True)
class Call:
    """What the user asked for: the options that were given, and the names of those that the call accepts."""

    given: Mapping[str, Any]
    accepted: Collection[str]
    trials: list[Trial] = field(default_factory=list)
    """One for each table that the call has opened."""

    def spell(self, changes: Mapping[str, Any]) -> str:
        """The call with these options changed, ready to be pasted."""
        raise NotImplementedError

    def changes_for(self, fix: Fix, try_first: bool) -> dict[str, Any] | None:
        """The options that a fix changes. None if the call does not take them, or fails with them."""
        added = {name: _add_to_option(name, self.given.get(name), value) for name, value in fix.adds.items()}
        changes = {name: value for name, value in fix.sets.items() if value is not None or name in self.given} | added
        if None in added.values() or not set(changes) <= set(self.accepted):
            return None
        if any(name in str(self.given.get("where", "")) for name in fix.adds.get("derive", ())):
            # The condition was written for the old values.
            return None
        results = {trial(changes) for trial in self.trials if try_first}
        if "has bad rows" in results:
            changes |= DROP.sets
        return changes if "fails" not in results and set(changes) <= set(self.accepted) else None


@dataclass(eq=False, kw_only=True)
class CommandLine(Call):
    words: Sequence[str]

    def spell(self, changes: Mapping[str, Any]) -> str:
        end = self.words.index("--") if "--" in self.words else len(self.words)
        kept, words = [], iter(self.words[:end])
        for word in words:
            flag, equals, _ = word.partition("=")
            name = flag[2:].replace("-", "_")
            if not (flag.startswith("--") and name in changes):
                kept.append(word)
            elif not equals and self.given.get(name) is not True:
                # Skip the flag's value too.
                next(words, None)
        flags = [spell_option(name, value) for name, value in changes.items() if value is not None]
        return " ".join(["calframe", shlex.join(kept), *flags, *map(shlex.quote, self.words[end:])])


@dataclass(eq=False, kw_only=True)
class PythonCall(Call):
    name: str
    positional: Sequence[str]
    """The positional arguments, as they would be written in a new call."""
    arrays: Mapping[str, object]
    """The options that were arrays, each with the columns that it became."""

    def changes_for(self, fix: Fix, try_first: bool) -> dict[str, Any] | None:
        """As for any call, but a fix must still pass every array whole, since the table is made of them."""
        after = {**self.given, **fix.sets}
        passes_every_array = {self._array_named_by(name, value) for name, value in after.items()} >= set(self.arrays)
        return super().changes_for(fix, try_first) if passes_every_array else None

    def spell(self, changes: Mapping[str, Any]) -> str:
        keywords = [
            f"{name}={self._array_named_by(name, value) or spell_as_python(name, value)}"
            for name, value in {**self.given, **changes}.items()
            if value is not None
        ]
        return f"{self.name}({', '.join([*self.positional, *keywords])})"

    def _array_named_by(self, name: str, value: object) -> str | None:
        """If a value names the columns that one array became, the option that held that array."""
        if name in ("positive", "classes", "baseline") or not _holds_only_text(value):
            return None
        return next((own for own, columns in self.arrays.items() if as_list(columns) == as_list(value)), None)


_CALL: ContextVar[Call | None] = ContextVar("call", default=None)


def current_call() -> Call | None:
    return _CALL.get()


@contextmanager
def use_call(call: Call | None) -> Iterator[None]:
    """Base suggestions on this call while the block runs. With None there are no suggestions."""
    token = _CALL.set(call)
    try:
        yield
    finally:
        _CALL.reset(token)


def takes_option(name: str) -> bool:
    """Whether the user's current call accepts an option."""
    call = current_call()
    return call is not None and name in call.accepted


def never_suggest(*names: str) -> None:
    """Keep options out of suggestions, where the call declares them but would refuse them or be misled."""
    if call := current_call():
        call.accepted = [each for each in call.accepted if each not in names]


def suggest(*fixes: Fix, try_first: bool = True) -> str:
    """The lines to end a message with: each fix that works, and under it the call to paste.

    A trial may parse a file or run a caller's query again. So a fix that cannot fail, such as one that only regroups
    rows, should pass `try_first=False`.
    """
    if (call := current_call()) is None:
        return ""
    working = ((fix, changes) for fix in fixes if (changes := call.changes_for(fix, try_first)))
    lines = []
    for fix, changes in islice(working, MOST_SUGGESTIONS):
        needs_drop = "invalid" in changes and "invalid" not in fix.sets
        meaning = f"{fix.meaning} (some rows are bad, and are left out and counted)" if needs_drop else fix.meaning
        lines.append(f"\n{meaning}:\n  {escape_unprintable(call.spell(changes))}")
    return "".join(lines)


def suggest_or_explain(fix: Fix) -> str:
    """Like `suggest`, but if the call cannot be mended with this fix, give the fix's meaning as a plain sentence."""
    names = [name for name, value in {**fix.sets, **fix.adds}.items() if value is not None and takes_option(name)]
    unmentioned = [spell_option(name) for name in names if spell_option(name) not in fix.meaning]
    pointer = f" (see {unmentioned[0]})" if unmentioned else ""
    return suggest(fix) or f" {fix.meaning}{pointer}."


def find_nearest_option(name: str, accepted: Collection[str]) -> str | None:
    """The option that a wrong one was probably meant to be."""
    if (usual := _OTHER_SPELLINGS.get(name)) in accepted:
        return usual
    # Any looser, and `min_count` would be taken for `count`, or `format` for `date_format`.
    return next(iter(get_close_matches(name.lower(), accepted, n=1, cutoff=0.8)), None)


def spell_as_python(name: str, value: object) -> str:
    """A value as a literal. A frame or an expression has none, so the parameter's name stands in for it."""
    if value is None or isinstance(value, bool):
        return str(value)
    if isinstance(value, Mapping) and not _holds_only_text(value):
        return name
    try:
        literal = json.dumps(value, ensure_ascii=False, default=os.fspath)
    except TypeError:
        return name
    return name if re.search(r"[\[ ](true|false|null)[,\]]", literal) else literal


def is_typable(value: object) -> bool:
    """Whether an option's value can be written on a command line, as a frame or an expression cannot."""
    items = value.values() if isinstance(value, dict) else as_list(value)
    return all(isinstance(each, str | int | float | os.PathLike) for each in items)


def _add_to_option(name: str, given: Any, more: Any) -> Any:
    """The user's value of an option with `more` added. None if theirs is an expression, which cannot be spelled."""
    if not _holds_only_text(given):
        return None
    if name == "derive":
        return None if set(given or ()) & set(more) else {**(given or {}), **more}
    if name == "where":
        return f"({given}) AND {more}" if given else more
    return [*as_list(given), *as_list(more)] if given else more


def _holds_only_text(given: Any) -> bool:
    return all(isinstance(each, str) for each in (given.values() if isinstance(given, Mapping) else as_list(given)))


def as_list(value: Any) -> list[Any]:
    """None as an empty list, and a single value as a list of one."""
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]
