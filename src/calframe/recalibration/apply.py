"""A fitted recalibrator as a lazy plan over one dataset."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, Self, TypeAlias

import polars as pl

from calframe.core.columns import as_role, col, inputs_of, quote_groups
from calframe.core.rows import VALID, PlainRows
from calframe.core.steps import INTERNAL, Derive, apply_steps
from calframe.io.dataset import Dataset
from calframe.io.reader import VERBATIM
from calframe.io.runner import Runner
from calframe.io.writing.rows import save_rows
from calframe.io.writing.stored_types import find_stored_fields
from calframe.io.writing.tables import SYNTAX_BY_SUFFIX
from calframe.layouts.layout import EXACT_LOGIT
from calframe.layouts.vector_steps import VALUES, TopLabel, VectorStep
from calframe.messages.errors import CalframeError, hide_own_frames, note, pluralize, quote, quote_list, warn
from calframe.messages.suggestions import Call, Fix, current_call, suggest, use_call
from calframe.prepare.advice import list_row_rules
from calframe.prepare.bad_rows import check_rules, check_steps
from calframe.prepare.design.candidates import keep_readable
from calframe.prepare.join import join_rules
from calframe.prepare.spec import Spec
from calframe.prepare.steps import with_joined_and_derived
from calframe.recalibration.class_order import (
    find_last_vector_step,
    in_stored_order,
    refuse_new_classes,
    with_weights_in_order,
)
from calframe.recalibration.groups import as_fitted, prepare_keys, with_maps, with_stored_keys
from calframe.recalibration.maps import MAP, clip_to_margin, finite_logit, is_end, map_parameter, with_calibrated
from calframe.recalibration.methods import DIRICHLET
from calframe.recalibration.stored import Fitted
from calframe.recalibration.vector_fit import shifted_logits, top_probability
from calframe.recalibration.vector_maps import with_class_scores, with_new_vectors
from calframe.tools.hugging_face import describe_features
from calframe.values.class_names import categories_of

Unseen: TypeAlias = Literal["raise", "pooled"]
CALIBRATED_SCORE = "calibrated_score"
CALIBRATED_CLASS = "calibrated_class"
ROW_NUMBER = f"{INTERNAL}row"


@dataclass(frozen=True, eq=False)
class Application:
    """A recalibrator and a dataset, checked against each other. `source` is the dataset as it was given."""

    fitted: Fitted
    source: Dataset
    dataset: Dataset
    rows: PlainRows
    passed_through: dict[str, str]
    """For each column that is only passed through: the extra of the plain rows that carries it."""
    derived: tuple[str, ...]
    unseen: Unseen
    drops_bad_rows: bool
    is_row_by_row: bool
    """Whether a batch of the stored rows can be calibrated on its own, at no extra cost."""
    call: Call | None = field(default_factory=current_call)

    @classmethod
    def of(
        cls, fitted: Fitted, source: Dataset, scores: PlainRows, spec: Spec, unseen: Unseen, replacing: bool
    ) -> Self:
        """Add the steps that the fit had. `scores` says where the score and the keys are."""
        score_source = fitted.score_source
        added = [CALIBRATED_SCORE, *([CALIBRATED_CLASS] if _gives_a_class(fitted) else [])]
        for name in (name for name in added if name in source.schema and not replacing):
            raise CalframeError(f"The data has a column {name!r} already. Rename it, or use the original dump.")
        refuse_new_classes(fitted, source.schema)
        # A file holds no expression, so such a column must be given again or be there already.
        formulas = {name: sql for name, sql in (score_source.derive or {}).items() if sql is not None} | dict(
            spec.derive
        )
        steps = [*(Derive(formula, name) for name, formula in formulas.items()), *score_source.steps]
        read = [*scores.score.inputs, *(name for step in steps for name in step.inputs)]
        source = _in_fitted_case(with_stored_keys(source, fitted.by, replacing), read)
        repeats = any(step.repeats_rows for step in score_source.steps)
        kept = {name: name for name in source.columns}
        made = [*formulas, *(name for step in score_source.steps for name in step.outputs)]
        dataset = source
        # A column that a formula or a step would replace is copied first, so that the output keeps the user's values.
        for name in (name for name in made if name in kept and not repeats):
            kept[name] = f"{INTERNAL}own_{name}"
            dataset = dataset.with_step(Derive(col(name), kept[name]))
        dataset = with_joined_and_derived(dataset, replace(spec, derive=formulas))
        kept |= {name: name for name in dataset.columns if name not in kept and not replacing}
        is_row_by_row = not dataset.needs_whole_table and spec.join is None
        if repeats and replacing:
            dataset = dataset.with_step(Derive(pl.int_range(pl.len()), ROW_NUMBER))
        for step in score_source.steps:
            dataset = dataset.with_step(in_stored_order(step, dataset))
        dataset = prepare_keys(dataset, scores).prepare_columns(inputs_of(scores.roles), fitted.by)
        if repeats:
            kept = {ROW_NUMBER: ROW_NUMBER} if replacing else {name: name for name in dataset.columns}
        kept = prefer_verbatim(kept, dataset.schema, made if repeats else ())
        passed = {name: f"column_{position}" for position, name in enumerate(kept)}
        extras = {extra: as_role(kept[name]) for name, extra in passed.items()}
        if isinstance(score_source.last_step, TopLabel) and score_source.whole_vector:
            extras |= {"logits": shifted_logits(score_source.last_step.vectors), "values": VALUES}
        logit = EXACT_LOGIT if score_source.exact_logits else None
        keys = tuple(as_fitted(key, fitted, dataset) for key in scores.keys)
        fitted = with_weights_in_order(fitted, dataset)
        rows = replace(scores, keys=keys, logit=logit, extras=extras, more_rules=join_rules(dataset))
        rows.check_types(dataset.schema)
        return cls(fitted, source, dataset, rows, passed, tuple(formulas), unseen, spec.drops_bad_rows, is_row_by_row)

    def with_added_column(self) -> pl.LazyFrame:
        """The user's rows, with `CALIBRATED_SCORE` added."""
        passed = [pl.col(extra).alias(name) for name, extra in self.passed_through.items()]
        added = [pl.col(CALIBRATED_SCORE)]
        if _gives_a_class(self.fitted):
            top = pl.when(added[0].is_not_null()).then(pl.col("vector").list.arg_max())
            added.append(find_last_vector_step(self.dataset).vectors.class_at(top).alias(CALIBRATED_CLASS))

        def build(stored: pl.LazyFrame) -> pl.LazyFrame:
            return self.calibrated_rows(stored).select(*passed, *added)

        return self.run(build, gathers_rows=self.fitted.score_source.is_classwise)

    def run(self, build: Callable[[pl.LazyFrame], pl.LazyFrame], gathers_rows: bool) -> pl.LazyFrame:
        """What `build` makes of the stored rows.

        Gathering the classes or models of each row again would hold all the rows, so that goes a batch at a time.
        """
        stored = self.dataset.before_step(0).scan()
        if not (gathers_rows and self.is_row_by_row):
            return build(stored)
        return stored.map_batches(
            hide_own_frames(lambda batch: build(batch.lazy()).collect()),
            schema=build(stored).collect_schema(),
            streamable=True,
            predicate_pushdown=False,
            projection_pushdown=False,
        )

    def calibrated_rows(self, stored: pl.LazyFrame) -> pl.LazyFrame:
        """The plain rows with `CALIBRATED_SCORE`, from `stored` rows that are before the dataset's steps.

        A bad score or an unseen group gives a null. The first null makes a second look at the rows, which raises or
        warns.
        """
        maps, score_source = self.fitted.maps, self.fitted.score_source
        rows, exact = self._with_maps(stored), score_source.exact_logits
        rows = rows.with_columns(map=pl.when(VALID).then(MAP.fill_null(0) if self.unseen == "pooled" else MAP))
        width = score_source.last_step.width if isinstance(score_source.last_step, VectorStep) else None
        if score_source.is_classwise:
            rows = with_class_scores(rows, maps, width or 0, exact)
        elif _gives_a_class(self.fitted):
            rows = rows.with_columns(chances=pl.when(VALID).then(_to_chances(exact)))
            rows = with_new_vectors(rows, maps, width or 0).with_columns(calibrated=pl.col("vector").list.max())
        elif score_source.whole_vector:
            top = top_probability(pl.col("logits"), map_parameter(maps, "temperature"))
            rows = rows.with_columns(calibrated=clip_to_margin(top))
        else:
            rows = with_calibrated(rows.with_columns(logit=finite_logit(exact), is_end=is_end(exact)), maps)
        rows = rows.with_columns(pl.when(MAP.is_not_null()).then("calibrated").alias(CALIBRATED_SCORE))
        # A filter that keeps every row, so that it runs whichever columns are asked for.
        return rows.filter(
            pl.col(CALIBRATED_SCORE)
            .map_batches(hide_own_frames(self._null_check), pl.Boolean, is_elementwise=True)
            .is_not_null()
        )

    @cached_property
    def _null_check(self) -> Callable[[pl.Series], pl.Series]:
        is_explained = False

        def check(results: pl.Series) -> pl.Series:
            nonlocal is_explained
            if results.has_nulls() and not is_explained:
                is_explained = True
                try:
                    with use_call(self.call):
                        self._explain_nulls()
                except CalframeError:
                    # The caller may run the plan again, and it must raise again.
                    is_explained = False
                    raise
            return results.is_null()

        return check

    def _explain_nulls(self) -> None:
        keys = self.rows.key_columns
        if not self.drops_bad_rows:
            check_steps(self.dataset, Runner())
            check_rules(self.dataset, list_row_rules(self.rows, self.dataset.schema), Runner())
        bad = ~VALID.fill_null(False)
        found = (
            self._with_maps(self.dataset.before_step(0).scan())
            .group_by(keys)
            .agg(pl.len(), MAP.first(), bad=bad.sum())
            .collect()
        )
        if self.unseen == "raise" and (new := found.filter(MAP.is_null()).sort(keys)).height:
            raise CalframeError(
                f"The fit did not see {pluralize(new.height, 'group')} of {quote_list(self.fitted.by)} "
                f"({pluralize(int(new['len'].sum()), 'row')}): {quote_groups(new.select(keys))}. "
                "Fit again with them." + suggest(Fix("To give them the pooled map instead", {"unseen": "pooled"}))
            )
        warn(f"The calibrated score is null in {pluralize(int(found['bad'].sum()), 'bad row')}.")

    def _with_maps(self, stored: pl.LazyFrame) -> pl.LazyFrame:
        rows = self.rows.select_from(apply_steps(self.dataset.steps, stored))
        return with_maps(rows, self.rows.key_columns, self.fitted)


def _gives_a_class(fitted: Fitted) -> bool:
    """Whether the score is that of a top label which the map may have changed."""
    return fitted.method == DIRICHLET.name and fitted.score_source.whole_vector


def _to_chances(from_logits: bool) -> pl.Expr:
    if not from_logits:
        return pl.col("values").cast(pl.List(pl.Float64))
    masses = pl.col("logits").list.eval(pl.element().exp())
    return masses / masses.list.sum()


def save_with_class_names(rows: pl.LazyFrame, source: Dataset, target: Path) -> None:
    """Write classes that were stored as numbers as those numbers again. A note lists any names that are lost."""
    schema = rows.collect_schema()
    labels = {name: categories_of(source.schema[name]) for name in source.numbered_columns if VERBATIM + name in schema}
    features = describe_features(source.readers[0], find_stored_fields(source, schema), labels)
    save_rows(rows, source, target, features)
    vectors = {name: list(names) for name, (names, *_) in source.vector_classes.items() if name in schema}
    for name, names in (vectors | labels if target.suffix.lower() in SYNTAX_BY_SUFFIX else vectors).items():
        note(f"The output cannot keep the class names of {quote(name)}: {quote_list(names)}, from 0.")


def prefer_verbatim(kept: dict[str, str], schema: pl.Schema, made: list[str] | tuple[()]) -> dict[str, str]:
    """Replace each column by its `VERBATIM` copy, where the file has one and no step has changed the column."""
    verbatim = {name: VERBATIM + name for name in kept if VERBATIM + name in schema and name not in made}
    return {verbatim.get(name, name): verbatim.get(name, stored) for name, stored in kept.items()}


def _in_fitted_case(source: Dataset, names: Sequence[str]) -> Dataset:
    """Find now the columns that a text file spells in another letter case, before any is noted under its old name."""
    spellings = Counter(name.casefold() for name in source.columns)
    others = [name for name in names if spellings[name.casefold()] > (name in source.columns)]
    return source.prepare_columns(keep_readable(source, others))


def in_stored_case(rows: pl.LazyFrame, given: Dataset) -> pl.LazyFrame:
    """Give each such column its own name back."""
    present = rows.collect_schema()
    own = {name.casefold(): name for name in given.schema if name not in present}
    return rows.rename(lambda name: name if name in given.schema else own.get(name.casefold(), name))
