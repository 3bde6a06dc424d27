"""`cf.Recalibrator` and `cf.load_recalibrator`."""

import html
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Unpack, get_args, overload

import polars as pl

from calframe.calls.public import public_call
from calframe.core.columns import Column, Role, as_role, as_roles
from calframe.core.rows import PlainRows
from calframe.io.dataset import Dataset
from calframe.io.listing import list_files
from calframe.io.runner import reading_unchanged
from calframe.io.storage import File
from calframe.io.text.json_text import load_json
from calframe.io.writing.output import check_output, write_atomically
from calframe.io.writing.rows import prepare_to_pass_on, without_verbatim_names
from calframe.io.writing.tables import WRITERS, to_json
from calframe.layouts.vector_steps import TopLabel
from calframe.messages.errors import CalframeError, check_choice, hide_own_frames, pluralize, quote_list, spell_option
from calframe.prepare.inputs import Data, Eager, FilePath, Table, as_dataset, as_paths
from calframe.prepare.spec import Invalid, ReadOptions, Spec
from calframe.recalibration.apply import Application, Unseen, in_stored_case, save_with_class_names
from calframe.recalibration.maps import ENDS, map_parameter
from calframe.recalibration.model_names import MODEL, with_models_from_files
from calframe.recalibration.predict import Predictor
from calframe.recalibration.replacing import replace_scores
from calframe.recalibration.serving import maps_as_expression, maps_as_query
from calframe.recalibration.sql import Dialect
from calframe.recalibration.stored import ALL_FIGURES, Fitted, report_parameters
from calframe.recalibration.tracks import find_track_files, read_tracks, write_tracks
from calframe.tools.registry import list_data_files


class ApplyOptions(ReadOptions, total=False):
    score: Column | None
    unseen: Unseen
    invalid: Invalid
    replace: bool


@dataclass(frozen=True, eq=False)
class Origin:
    """What only a fresh fit knows, and a saved file does not."""

    score: Role
    by: tuple[Role, ...]
    keys: pl.DataFrame
    """The groups' keys in their own types, and `dropped` if it was asked for."""
    files: list[File]


class Recalibrator:
    """A map from scores to calibrated ones for each group. Get one from `fit` or `load_recalibrator`."""

    def __init__(self, fitted: Fitted, origin: Origin | None = None) -> None:
        self._fitted, self._origin, self._predictor = fitted, origin, Predictor(fitted)

    def __repr__(self) -> str:
        fitted = self._fitted
        is_top_only = isinstance(fitted.score_source.last_step, TopLabel) and not fitted.score_source.whole_vector
        groups = pluralize(fitted.groups.height, "group")
        return f"<Recalibrator: {fitted.method}, {groups}{', top label only' if is_top_only else ''}>"

    def _repr_html_(self) -> str:
        """What a notebook shows. polars escapes the table's text."""
        return f"<p><code>{html.escape(repr(self))}</code></p>{self.report._repr_html_()}"

    @property
    def report(self) -> pl.DataFrame:
        """What the fit gained on held-out rows.

        The keys (as text, once saved); ``count``; ``fallback``; ``ece``, ``brier`` and ``log_loss``,
        each ``_before`` and ``_after``; the parameters, such as ``slope`` and ``intercept``; the
        ``method`` of each group's map; and ``at_zero`` and ``at_one``, the values for scores of
        exactly 0 and 1 if the fit saw any. After ``"auto"``, each method's held-out log loss stands in
        place of the parameters, as ``log_loss_platt`` and so on.

        A fit that can change the predicted class adds ``multiclass_log_loss`` and ``accuracy``, before and
        after, and the share of rows that ``changed`` their class.
        """
        fitted = self._fitted
        parameters = [map_parameter(fitted.maps, name) for name in report_parameters(fitted.method)]
        own = [name for name in ALL_FIGURES if name in fitted.groups]
        figures = fitted.groups.select("count", "fallback", *own, *parameters)
        maps = pl.concat([pl.DataFrame(schema=dict.fromkeys(ENDS, pl.Float64)), fitted.maps], how="diagonal")
        # A key may well be called method.
        about_maps = fitted.groups.select(
            map_parameter(maps, name).alias(f"map_{name}" if name in fitted.by else name) for name in ("method", *ENDS)
        )
        if self._origin:
            keys = self._origin.keys
        else:
            keys = fitted.groups.select(pl.col("key").list.get(at).alias(name) for at, name in enumerate(fitted.by))
        return pl.DataFrame([*keys[:, : len(fitted.by)], *figures, *keys[:, len(fitted.by) :], *about_maps])

    @overload
    def apply(self, data: pl.LazyFrame, **options: Unpack[ApplyOptions]) -> pl.LazyFrame: ...
    @overload
    def apply(self, data: Eager, **options: Unpack[ApplyOptions]) -> pl.DataFrame: ...
    @public_call
    def apply(self, data: Data, **options: Unpack[ApplyOptions]) -> Table:
        """Add ``calibrated_score`` to rows laid out like those that were fitted. They need no labels.

        A Dirichlet map of the top label also adds ``calibrated_class``, the class that the score is for.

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
        replace
            Give the rows as they were, with only the score, logit or vector replaced.
        join, join_on, derive, encoding, sheet
            As in `summary`. Columns that the fit derived by SQL are derived again.

        Returns
        -------
        polars.DataFrame or polars.LazyFrame
            The rows, in order. A fit on one column per model, or a classwise fit, gives one row per model or class.

        Examples
        --------
        >>> import calframe as cf
        >>> import polars as pl
        >>> recalibrator = cf.fit("data/digits", method="platt", where="model = 'random_forest'")
        >>> recalibrator.apply(pl.DataFrame({"score": [0.7]}))["calibrated_score"].item() > 0.9
        True
        """
        dataset = prepare_to_pass_on(self._open(data, options), None)
        rows = without_verbatim_names(self._build_plan(dataset, options))
        if isinstance(data, pl.LazyFrame):
            return rows
        with reading_unchanged(dataset):
            return rows.collect()

    @public_call
    def write(self, data: Data, path: FilePath, **options: Unpack[ApplyOptions]) -> None:
        """Stream the result of `apply` to a file.

        From CSV to CSV, or from JSON to JSON, every other value stays just as the input spelled it.

        Parameters
        ----------
        path
            A name that ends in ``.parquet``, ``.arrow``, ``.csv``, ``.tsv``, ``.json`` or ``.jsonl``.
            With ``replace``, MOTChallenge text goes to a ``.txt`` file, and a folder of it to a new folder.
        data, **options
            As in `apply`.

        Examples
        --------
        >>> import calframe as cf
        >>> dump = "data/digits/model=logistic"
        >>> cf.fit(dump, method="platt").write(dump, "calibrated.parquet")
        """
        files = find_track_files(data)
        if files and options.get("replace"):
            scores = self._build_plan(self._open(data, options), options).select("score").collect()
            write_tracks(files, scores.to_series(), path)
            return
        dataset = self._open(data, options)
        joined = list_data_files(paths) if (paths := as_paths(options.get("join"))) else []
        target = check_output(path, WRITERS, [*dataset.files, *files.values(), *joined])
        dataset = prepare_to_pass_on(dataset, target.suffix.lower())
        save_with_class_names(self._build_plan(dataset, options), dataset, target)

    @hide_own_frames
    def predict(self, scores: Any, *, unseen: Unseen = "raise", invalid: Invalid = "raise", **keys: Any) -> Any:
        """Calibrate a number or an array. One score is quick enough for a request handler.

        Parameters
        ----------
        scores
            What the fitted column held: probabilities, or logits if the fit was on logits. For class
            vectors, one vector or a matrix with a row for each.
        unseen, invalid
            As in `apply`. A dropped score gives NaN.
        **keys
            The group, with a keyword for each key of the fit: one value, or an array with one for each row.

        Returns
        -------
        float or numpy.ndarray
            Probabilities, in the shape of ``scores``. A map of the top label alone gives one for each vector.

        Examples
        --------
        >>> import calframe as cf
        >>> recalibrator = cf.fit("data/digits", method="platt", by="model", where="model != 'naive_bayes'")
        >>> round(recalibrator.predict(0.5, model="random_forest"), 2)
        0.97
        """
        _check_choices(unseen, invalid)
        return self._predictor.predict(scores, keys, unseen, invalid)

    @hide_own_frames
    def expr(self, score: Column | None = None, *, unseen: Unseen = "raise", invalid: Invalid = "raise") -> pl.Expr:
        """The maps of single scores as a polars expression, named ``calibrated_score``.

        Parameters
        ----------
        score
            The column of scores or logits, if not the fit's. It is needed where the fit derived its
            own. The keys are read from the columns of their names, or derived as in the fit.
        unseen, invalid
            As in `apply`. Errors are raised when the query runs.

        Returns
        -------
        polars.Expr

        Examples
        --------
        >>> import calframe as cf
        >>> import polars as pl
        >>> recalibrator = cf.fit("data/digits", method="platt", by="model", where="model != 'naive_bayes'")
        >>> rows = pl.DataFrame({"p": [0.5], "model": ["random_forest"]})
        >>> rows.select(recalibrator.expr("p").round(2)).item()
        0.97
        """
        _check_choices(unseen, invalid)
        return maps_as_expression(self._fitted, *self._score_and_keys(score), unseen, invalid)

    @hide_own_frames
    def to_sql(self, score: str | None = None, *, unseen: Unseen = "raise", dialect: Dialect | None = None) -> str:
        """The maps of single scores as a SQL expression. SQL cannot refuse, so a bad score gives null.

        Parameters
        ----------
        score
            As in `expr`, but only a column's name. It is quoted.
        unseen
            A group that the fit did not see gives null too, unless this is ``"pooled"``.
        dialect
            ``"postgres"``, ``"duckdb"``, ``"sqlite"``, ``"mysql"``, ``"bigquery"``, ``"snowflake"`` or
            ``"spark"``. It needs the ``sql`` extra. The default is standard SQL, which the first three run.

        Returns
        -------
        str
            It needs only ``CASE``, ``CAST``, ``LN`` and ``EXP``.

        Examples
        --------
        >>> import sqlite3
        >>> import calframe as cf
        >>> sql = cf.fit("data/digits", method="platt", by="model", where="model != 'naive_bayes'").to_sql()
        >>> query = f"SELECT ROUND({sql}, 2) FROM (SELECT 0.5 AS score, 'random_forest' AS model)"
        >>> sqlite3.connect(":memory:").execute(query).fetchone()
        (0.97,)
        """
        _check_choices(unseen, "drop")
        check_choice("dialect", dialect or "postgres", get_args(Dialect))
        return maps_as_query(self._fitted, *self._score_and_keys(score), unseen, dialect)

    @hide_own_frames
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
        with write_atomically(check_output(path, [".json"], self._origin.files if self._origin else [])) as draft:
            draft.write_text(to_json(self._fitted.to_document(), indent=1) + "\n", encoding="utf-8")

    def _open(self, data: Data, options: ApplyOptions) -> Dataset:
        if files := find_track_files(data):
            return as_dataset(read_tracks(files, self._fitted))
        return as_dataset(data, options.get("encoding"), options.get("sheet"))

    def _score_and_keys(self, score: Column | None) -> tuple[Role | None, Sequence[Role]]:
        """The score, unless the stored source tells it, and the keys. Only a fresh fit knows its expressions."""
        origin = self._origin
        if score is None and origin and not origin.score.is_column and not self._fitted.score_source.steps:
            score = origin.score
        return None if score is None else as_role(score), origin.by if origin else as_roles(self._fitted.by)

    def _build_plan(self, dataset: Dataset, options: ApplyOptions) -> pl.LazyFrame:
        shared = {name: value for name, value in options.items() if name not in ("score", "unseen", "replace")}
        spec, fitted, origin = Spec.of(shared, ApplyOptions), self._fitted, self._origin
        score, unseen, replaces = options.get("score"), options.get("unseen") or "raise", bool(options.get("replace"))
        check_choice("unseen", unseen, ("raise", "pooled"))
        if score is not None and fitted.score_source.steps:
            inputs = quote_list(fitted.score_source.steps[0].inputs)
            raise CalframeError(f"This recalibrator reads its scores from {inputs}, so it takes no score.")
        if score is None:
            score = origin.score if origin and not fitted.score_source.steps else fitted.score_source.score
        lost = [
            name for name, sql in (fitted.score_source.derive or {}).items() if sql is None and name not in spec.derive
        ]
        if score is None or lost:
            again = spell_option("derive") + f" for {quote_list(lost)}" if lost else spell_option("score")
            raise CalframeError(
                f"This recalibrator was fitted on an expression, which a file cannot hold. Pass {again}."
            )
        scores = PlainRows(as_role(score), keys=origin.by if origin else as_roles(fitted.by))
        named = dataset if MODEL in spec.derive or spec.join is not None else with_models_from_files(dataset, fitted)
        plan = Application.of(fitted, named, scores, spec, unseen, replaces)
        rows = replace_scores(plan).drop([] if named is dataset else [MODEL]) if replaces else plan.with_added_column()
        return in_stored_case(rows, dataset)


def _check_choices(unseen: str, invalid: str) -> None:
    check_choice("unseen", unseen, ("raise", "pooled"))
    check_choice("invalid", invalid, ("raise", "drop"))


@hide_own_frames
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
