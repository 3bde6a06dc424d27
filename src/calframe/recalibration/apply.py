"""A fitted recalibrator as a lazy plan over one dataset."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, Self, TypeAlias

import polars as pl

from calframe.core.columns import Role, as_role, col, inputs_of, quote_groups
from calframe.core.rows import VALID, PlainRows
from calframe.core.steps import INTERNAL, Derive, Step, apply_steps
from calframe.io.dataset import Dataset
from calframe.io.named_arrays import describe_disagreement
from calframe.io.reader import VERBATIM
from calframe.io.runner import Runner
from calframe.io.writing.rows import save_rows
from calframe.io.writing.stored_types import find_stored_fields
from calframe.io.writing.tables import SYNTAX_BY_SUFFIX
from calframe.layouts.layout import EXACT_LOGIT
from calframe.layouts.patterns import match_columns
from calframe.layouts.vector_steps import VALUES, TopLabel, VectorStep
from calframe.layouts.vectors import parse_classes
from calframe.messages.errors import CalframeError, note, pluralize, quote, quote_list, spell_option, warn
from calframe.messages.suggestions import Call, Fix, current_call, suggest, use_call
from calframe.prepare.advice import list_row_rules
from calframe.prepare.bad_rows import check_rules, check_steps
from calframe.prepare.class_names import list_vector_classes
from calframe.prepare.design.candidates import keep_readable, with_missing_roles_as_null
from calframe.prepare.design.roles import FILE
from calframe.prepare.join import join_rules, list_numbered_columns
from calframe.prepare.spec import Spec
from calframe.prepare.steps import with_joined_and_derived
from calframe.recalibration.maps import MAP, clip_to_margin, finite_logit, is_end, map_parameter, with_calibrated
from calframe.recalibration.methods import DIRICHLET
from calframe.recalibration.stored import Fitted
from calframe.recalibration.vector_fit import shifted_logits, top_probability
from calframe.recalibration.vector_maps import with_class_scores, with_new_vectors
from calframe.tools.hugging_face import describe_features
from calframe.values.class_names import categories_of, has_word_names, list_positions
from calframe.values.keys import align_keys, as_text, is_text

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
        _refuse_new_classes(fitted, source.schema)
        # A file holds no expression, so such a column must be given again or be there already.
        formulas = {name: sql for name, sql in (score_source.derive or {}).items() if sql is not None} | dict(
            spec.derive
        )
        steps = [*(Derive(formula, name) for name, formula in formulas.items()), *score_source.steps]
        read = [*scores.score.inputs, *(name for step in steps for name in step.inputs)]
        source = _in_fitted_case(_with_stored_keys(source, fitted.by, replacing), read)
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
            dataset = dataset.with_step(_in_stored_order(step, dataset))
        dataset = _prepare_keys(dataset, scores).prepare_columns(inputs_of(scores.roles), fitted.by)
        if repeats:
            kept = {ROW_NUMBER: ROW_NUMBER} if replacing else {name: name for name in dataset.columns}
        kept = prefer_verbatim(kept, dataset.schema, made if repeats else ())
        passed = {name: f"column_{position}" for position, name in enumerate(kept)}
        extras = {extra: as_role(kept[name]) for name, extra in passed.items()}
        if isinstance(score_source.last_step, TopLabel) and score_source.whole_vector:
            extras |= {"logits": shifted_logits(score_source.last_step.vectors), "values": VALUES}
        logit = EXACT_LOGIT if score_source.exact_logits else None
        keys = tuple(_as_fitted(key, fitted, dataset) for key in scores.keys)
        fitted = _with_weights_in_order(fitted, dataset)
        rows = replace(scores, keys=keys, logit=logit, extras=extras, more_rules=join_rules(dataset))
        rows.check_types(dataset.schema)
        return cls(fitted, source, dataset, rows, passed, tuple(formulas), unseen, spec.drops_bad_rows, is_row_by_row)

    def with_added_column(self) -> pl.LazyFrame:
        """The user's rows, with `CALIBRATED_SCORE` added."""
        passed = [pl.col(extra).alias(name) for name, extra in self.passed_through.items()]
        added = [pl.col(CALIBRATED_SCORE)]
        if _gives_a_class(self.fitted):
            top = pl.when(added[0].is_not_null()).then(pl.col("vector").list.arg_max())
            added.append(_find_vector_step(self.dataset).vectors.class_at(top).alias(CALIBRATED_CLASS))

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
            lambda batch: build(batch.lazy()).collect(),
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
            rows = with_new_vectors(rows, maps, width or 0, exact).with_columns(calibrated=pl.col("vector").list.max())
        elif score_source.whole_vector:
            top = top_probability(pl.col("logits"), map_parameter(maps, "temperature"))
            rows = rows.with_columns(calibrated=clip_to_margin(top))
        else:
            rows = with_calibrated(rows.with_columns(logit=finite_logit(exact), is_end=is_end(exact)), maps)
        rows = rows.with_columns(pl.when(MAP.is_not_null()).then("calibrated").alias(CALIBRATED_SCORE))
        # A filter that keeps every row, so that it runs whichever columns are asked for.
        return rows.filter(
            pl.col(CALIBRATED_SCORE).map_batches(self._null_check, pl.Boolean, is_elementwise=True).is_not_null()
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


def _find_vector_step(dataset: Dataset) -> VectorStep:
    return next(step for step in reversed(dataset.steps) if isinstance(step, VectorStep))


def _with_weights_in_order(fitted: Fitted, dataset: Dataset) -> Fitted:
    """The fit with its maps of whole vectors in the order of the data's classes."""
    step = fitted.score_source.last_step
    if "weights" not in fitted.maps or not isinstance(step, VectorStep) or not step.vectors.classes:
        return fitted
    positions = {str(name): at for at, name in enumerate(step.vectors.classes)}
    order = [positions[str(name)] for name in _find_vector_step(dataset).vectors.classes or ()]
    if order == sorted(order):
        return fitted
    weights, width = pl.col("weights"), len(order)
    crossed = weights.list.gather([row * width + column for row in order for column in order], null_on_oob=True)
    weights = pl.when(weights.list.len() > width).then(crossed).otherwise(weights.list.gather(order))
    return replace(fitted, maps=fitted.maps.with_columns(weights, pl.col("biases").list.gather(order)))


def save_with_class_names(rows: pl.LazyFrame, source: Dataset, target: Path) -> None:
    """Write classes that were stored as numbers as those numbers again. A note lists any names that are lost."""
    schema = rows.collect_schema()
    labels = {name: categories_of(source.schema[name]) for name in source.numbered_columns if VERBATIM + name in schema}
    features = describe_features(source.readers[0], find_stored_fields(source, schema), labels)
    save_rows(rows, source, target, features)
    vectors = {name: list(names) for name, (names, *_) in source.vector_classes.items() if name in schema}
    for name, names in (vectors | labels if target.suffix.lower() in SYNTAX_BY_SUFFIX else vectors).items():
        note(f"The output cannot keep the class names of {quote(name)}: {quote_list(names)}, from 0.")


def with_maps(rows: pl.LazyFrame, keys: list[str], fitted: Fitted) -> pl.LazyFrame:
    """Add `map`: each row's map, or null for an unseen group.

    Keys are matched by value, since another dump may store another type.
    """
    if not fitted.by:
        return rows.with_columns(map=pl.lit(0, pl.Int64))
    groups = fitted.groups.select("map", **{key: pl.col("key").list.get(at) for at, key in enumerate(keys)})
    schema = rows.collect_schema()
    pairs = [align_keys((pl.col(key), schema[key]), (pl.col(key), pl.String())) for key in keys]
    ours, stored = ({key: pair[side] for key, pair in zip(keys, pairs, strict=True)} for side in (0, 1))
    # 1 and 1.0 are one key, unless the fit saw both.
    if groups.select(**stored).is_unique().all():
        rows, groups = rows.with_columns(**ours), groups.with_columns(**stored)
    elif floats := [name for name, key in zip(fitted.by, keys, strict=True) if _merges_keys(groups[key], schema[key])]:
        raise CalframeError(
            f"The fit has a map for each spelling of one number in {quote(floats[0])}, such as 1.1 and 1.10, and this "
            "data holds plain numbers. Give the column as text, or pass the path of a text file."
        )
    else:
        rows = rows.with_columns(as_text(pl.col(key), schema[key]) for key in keys)
    return rows.join(groups.lazy(), on=keys, how="left", nulls_equal=True, maintain_order="left")


def _merges_keys(fitted_keys: pl.Series, dtype: pl.DataType) -> bool:
    """Whether two keys of the fit are one value in a column of this type."""
    return dtype.is_float() and fitted_keys.unique().cast(dtype, strict=False).drop_nulls().is_duplicated().any()


def prefer_verbatim(kept: dict[str, str], schema: pl.Schema, made: list[str] | tuple[()]) -> dict[str, str]:
    """Replace each column by its `VERBATIM` copy, where the file has one and no step has changed the column."""
    verbatim = {name: VERBATIM + name for name in kept if VERBATIM + name in schema and name not in made}
    return {verbatim.get(name, name): verbatim.get(name, stored) for name, stored in kept.items()}


def _as_fitted(key: Role, fitted: Fitted, dataset: Dataset) -> Role:
    """A key of class names as the numbers that the fit has for them, if it has numbers."""
    seen = set(fitted.groups["key"].list.get(fitted.by.index(key.name)).drop_nulls())
    if not (names := _list_numbered_names(key, seen - {"-1"}, fitted, dataset)):
        return key
    # A name that the fit lacks must not pass for a number, and null is the -1 that marks a row with no label.
    text = key.expr.cast(pl.String)
    unknown = "class " + text if key.dtype(dataset.schema) == pl.Enum else text
    number = text.replace_strict(names, list_positions(names), default=unknown)
    return replace(key, expr=number.fill_null("-1") if "-1" in seen else number, is_column=False)


def _list_numbered_names(key: Role, seen: set[str], fitted: Fitted, dataset: Dataset) -> list[str]:
    """The names whose positions are the values `seen` by the fit. Empty if the key matches those as it is."""
    dtype = key.dtype(dataset.schema)
    names = categories_of(dtype)
    if key.name in fitted.enum_keys:
        fitted_names = fitted.enum_keys[key.name] or []
        return fitted_names if names or (is_text(dtype) and has_word_names(pl.Enum(fitted_names))) else []
    # The fit saw plain values. They are positions if they cannot be names, or if these files store positions.
    may_be_names = seen <= set(names) and key.name not in list_numbered_columns(dataset)
    return names if seen <= set(list_positions(names)) and not may_be_names else []


def _in_stored_order(step: Step, dataset: Dataset) -> Step:
    """If the data lists the classes of its vectors, follow its order and not that of the fit."""
    if not (isinstance(step, VectorStep) and step.vectors.classes):
        return step
    column, fitted = step.vectors.columns[0], tuple(map(str, step.vectors.classes))
    numberings = [names for names in list_vector_classes(dataset, column) if not set(names).isdisjoint(fitted)]
    if len(numberings) > 1:
        raise CalframeError(f"{describe_disagreement(column, numberings)} Apply the recalibrator to each on its own.")
    if numberings and sorted(numberings[0]) != sorted(fitted):
        raise CalframeError(
            f"The fit saw the classes {quote_list(fitted)}, and this data lists {quote_list(numberings[0])}. "
            "Fit again on data with the same classes."
        )
    return replace(step, vectors=replace(step.vectors, classes=parse_classes(numberings[0]))) if numberings else step


def _refuse_new_classes(fitted: Fitted, schema: pl.Schema) -> None:
    if isinstance(step := fitted.score_source.last_step, VectorStep) and (vectors := step.vectors).pattern:
        found = match_columns(vectors.pattern, schema)
        if new := [name for name in found if name not in vectors.columns and schema[name].is_float()]:
            raise CalframeError(
                f"The fit saw the class columns {quote_list(vectors.columns)}, and this data also has "
                f"{quote_list(new)}. Fit again on data with the same classes."
            )


def _prepare_keys(dataset: Dataset, scores: PlainRows) -> Dataset:
    """Refuse rows that lack a key of the fit, which may have found it unasked."""
    for key in (key for key in scores.keys if key.is_column and key.name not in dataset.schema):
        try:
            dataset = dataset.prepare_columns([key.name], [key.name])
        except CalframeError as error:
            formula = spell_option("derive", {key.name: "'NAME'"})
            raise CalframeError(
                f"{error} The recalibrator has a map for each value of {quote(key.name)}. If these rows all have "
                f"one value, give it as {formula}."
            ) from None
    return dataset


def _with_stored_keys(source: Dataset, keys: Sequence[str], replacing: bool) -> Dataset:
    """The rows with the fit's keys as the fit read them: in its letter case, and null in the files that lack a model
    or a run. `file` joins the output, or the models that it told apart would be pooled there.
    """
    spellings = {name.casefold() for name in source.columns}
    source = with_missing_roles_as_null(source, [key for key in keys if key in source.columns])
    names_files = len(source.files) > 1 and not replacing
    stored = [key for key in keys if key.casefold() in spellings or (key == FILE and names_files)]
    return source.prepare_columns(stored, stored)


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
