"""`cf.Recalibrator` and `cf.load_recalibrator`."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import overload

import polars as pl

from calframe.api.application import RESULT, Application, Unseen
from calframe.api.inputs import Data, Eager, FilePath, Table, as_dump, deferred_rows
from calframe.api.study import Invalid
from calframe.core.columns import Column, as_role, as_roles, col
from calframe.core.rows import Roles
from calframe.errors import CalframeError, check_choice, counted, listed, option, warn
from calframe.io.dump import Dump
from calframe.io.json_records import load_json
from calframe.io.listing import list_files
from calframe.io.output import check_output, replacing
from calframe.io.storage import File
from calframe.io.tables import to_json
from calframe.recalibration.method import parameter
from calframe.recalibration.stored import FIGURES, Fitted


@dataclass(frozen=True, eq=False)
class Origin:
    """What only a fresh fit knows, and a file does not."""

    roles: Roles
    keys: pl.DataFrame
    """In their own types, and `dropped` if it was asked for."""
    files: list[File]


class Recalibrator:
    """A map from scores to calibrated ones for each group. Get one from `fit` or `load_recalibrator`."""

    def __init__(self, fitted: Fitted, origin: Origin | None = None) -> None:
        self._fitted, self._origin = fitted, origin

    def __repr__(self) -> str:
        return f"<Recalibrator: {self._fitted.method.name}, {counted(self._fitted.groups.height, 'group')}>"

    @property
    def report(self) -> pl.DataFrame:
        """What the fit gained on held-out rows.

        The keys (as text, once saved); ``count``; ``fallback``; ``ece``, ``brier`` and ``log_loss``,
        each ``_before`` and ``_after``; and ``temperature``, or ``slope`` and ``intercept``.
        """
        fitted = self._fitted
        small = [parameter(fitted.maps, name) for name, dtype in fitted.method.parameters.items() if dtype.is_float()]
        figures = fitted.groups.select("count", "fallback", *FIGURES, *small)
        if self._origin:
            keys = self._origin.keys
        else:
            keys = fitted.groups.select(pl.col("key").list.get(at).alias(name) for at, name in enumerate(fitted.by))
        return pl.DataFrame([*keys[:, : len(fitted.by)], *figures, *keys[:, len(fitted.by) :]])

    @overload
    def apply(
        self, data: pl.LazyFrame, *, score: Column | None = None, unseen: Unseen = "raise", invalid: Invalid = "raise"
    ) -> pl.LazyFrame: ...
    @overload
    def apply(
        self, data: Eager, *, score: Column | None = None, unseen: Unseen = "raise", invalid: Invalid = "raise"
    ) -> pl.DataFrame: ...
    def apply(
        self, data: Data, *, score: Column | None = None, unseen: Unseen = "raise", invalid: Invalid = "raise"
    ) -> Table:
        """Add ``calibrated_score`` to rows laid out like those that were fitted. They need no labels.

        Parameters
        ----------
        data
            As in `summary`.
        score
            The scores, if they now go by another name, or were an expression before saving.
        unseen
            ``"pooled"`` gives groups that were absent from the fit the pooled map, rather than refuse them.
        invalid
            ``"drop"`` gives a bad score a null, rather than refuse it. The row stays.

        Returns
        -------
        polars.DataFrame or polars.LazyFrame
            The rows, in order. A fit on a column a model, or on every class, gives a row for each.

        Examples
        --------
        >>> import calframe as cf
        >>> import polars as pl
        >>> recalibrator = cf.fit("data/digits", method="platt", where="model = 'random_forest'")
        >>> recalibrator.apply(pl.DataFrame({"score": [0.7]}))["calibrated_score"].item() > 0.9
        True
        """
        rows = applied(self, as_dump(data), score, unseen, invalid)
        return rows if isinstance(data, pl.LazyFrame) else rows.collect()

    def save(self, path: FilePath) -> None:
        """Write readable, versioned JSON, which every later calframe will open.

        Parameters
        ----------
        path
            A name that ends in ``.json``.

        Examples
        --------
        >>> import calframe as cf
        >>> recalibrator = cf.fit("data/digits", method="platt", where="model = 'random_forest'")
        >>> recalibrator.save("forest.json")
        """
        with replacing(check_output(path, [".json"], self._origin.files if self._origin else [])) as draft:
            draft.write_text(to_json(self._fitted.to_document(), indent=1) + "\n", encoding="utf-8")

    def _roles(self, score: Column | None) -> Roles:
        fitted = self._fitted
        if score is not None and fitted.step:
            raise CalframeError(
                f"This recalibrator reads its scores from {listed(fitted.step.inputs)}, so it takes no score."
            )
        if score is None:
            score = self._origin.roles.score if self._origin else fitted.score
        if score is None:
            raise CalframeError(
                f"This recalibrator was fitted on an expression, which a file cannot hold. Pass {option('score')}."
            )
        return Roles(as_role(score), keys=self._origin.roles.keys if self._origin else as_roles(fitted.by))


def applied(
    recalibrator: Recalibrator, dump: Dump, score: Column | None, unseen: Unseen, invalid: Invalid
) -> pl.LazyFrame:
    """The rows of `Recalibrator.apply`, left to stream."""
    check_choice("unseen", unseen, ("raise", "pooled"))
    check_choice("invalid", invalid, ("raise", "drop"))
    roles = recalibrator._roles(score)
    plan = Application.of(recalibrator._fitted, dump.verified().pinned(), roles, unseen)

    def batches(columns: list[str]) -> Iterator[pl.DataFrame]:
        primed, blanks = replace(plan, dump=plan.dump.primed()), 0
        for batch in primed.rows().select(map(col, dict.fromkeys([*columns, RESULT]))).collect_batches():
            if batch[RESULT].has_nulls() and not blanks:
                primed.refuse(invalid)
            blanks += batch[RESULT].null_count()
            yield batch
        if blanks:
            warn(f"{RESULT} is null in {counted(blanks, 'bad row')}.")

    return deferred_rows(plan.rows().collect_schema(), batches)


def load_recalibrator(path: FilePath) -> Recalibrator:
    """Open a file written by `Recalibrator.save` or ``calframe fit``.

    Parameters
    ----------
    path
        The JSON file.

    Returns
    -------
    Recalibrator

    Raises
    ------
    CalframeError
        If the file is damaged, or from a newer calframe.

    Examples
    --------
    >>> import calframe as cf
    >>> cf.fit("data/digits", method="platt", where="model = 'random_forest'").save("forest.json")
    >>> cf.load_recalibrator("forest.json")
    <Recalibrator: platt, 1 group>
    """
    file, *others = list_files([os.fspath(path)])
    if others:
        raise CalframeError(f"{os.fspath(path)!r} names several files. Name one recalibrator.")
    return Recalibrator(Fitted.from_document(load_json(file), file.name))
