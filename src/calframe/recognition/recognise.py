"""From the options that were given to all those that a layout needs, or to a question for the user."""

import polars as pl

from calframe.core.columns import as_role, inputs_of
from calframe.layouts.layout import Named, unwrap_single_items
from calframe.layouts.vector_formats import is_vector
from calframe.messages.errors import CalframeError, quote, quote_list, spell_option, warn
from calframe.messages.suggestions import Fix, suggest
from calframe.recognition import names
from calframe.recognition.convention import CLASS_OPTIONS, SCORE_OPTIONS, read_by_convention
from calframe.recognition.models import has_truth_among_models, offer_as_models
from calframe.recognition.outcomes import find_readings
from calframe.recognition.reading import FEW_ROWS, Reading, sort_strongest_first
from calframe.recognition.rivals import find_believable_readings, weigh_against_rivals
from calframe.recognition.sample import Sample, Samples
from calframe.recognition.scores import find_candidates
from calframe.recognition.truths import describe_derived_truth

_COCO_RESULTS = {"image_id", "category_id", "score"}


def recognise(named: Named, schema: pl.Schema, samples: Samples) -> Named:
    """Complete the layout options: by convention if that is sure, and otherwise from a sample.

    Unless exactly one reading is sure, it raises an error that offers each as a command.
    """
    usual, is_settled = read_by_convention(named, schema)
    if usual and is_settled:
        return usual
    for sample in samples(columns_to_sample(named, schema)):
        if usual and usual.get("predicted") in sample.fractional_columns:
            # As in Keras, where y_pred is the probability.
            usual = None
        readings = _find_likeliest_readings(named, sample)
        sure = [each for each in readings if each.is_sure]
        if len(sure) == 1 and (sample.is_final or _holds_for_later_rows(sure[0], sample)):
            return _accept_reading(sure[0], named, sample)
        if sample.is_final:
            break
    if usual and not readings:
        # The checks of the rows will name what is wrong, unless a filter leaves only valid rows.
        _warn_if_the_label_is_the_prediction(usual, sample)
        return usual
    raise _unrecognised_error(named, schema, sample, sure or readings)


def columns_to_sample(named: Named, schema: pl.Schema) -> list[str]:
    """The columns to look at, likeliest first.

    A vector whose name says nothing is often an embedding, so it is left out unless it is the only candidate.
    """
    given = [each for value in named.values() for each in (value if isinstance(value, list) else [value])]
    first = inputs_of(as_role(each) for each in given if isinstance(each, str | pl.Expr))
    jobs: tuple[names.Job, ...] = ("probs", "logits", "label", "correct", "predicted")
    first += [name for job in jobs for own in names.propose(job, schema).values() for name in own]
    vectors = [name for name, dtype in schema.items() if is_vector(dtype)]
    has_scores = SCORE_OPTIONS & set(named) or names.filter_conventional("score", schema)
    lone = (
        vectors if len(set(vectors) - set(names.filter_conventional("label", vectors))) == 1 and not has_scores else []
    )
    scalars = [name for name, dtype in schema.items() if not dtype.is_nested() and dtype != pl.Object]
    wanted = dict.fromkeys([*first, *lone, *scalars])
    return [name for name in wanted if name in vectors or name in scalars or (name in first and name in given)]


def _find_likeliest_readings(named: Named, sample: Sample) -> list[Reading]:
    """The readings of the likeliest scores that have a sure reading. If none has, every reading that could be right."""
    offers: list[Reading] = []
    for group in find_candidates(named, sample):
        found = [each for scores in group for each in find_believable_readings(scores, named, sample)]
        if len(sure := [each for each in found if each.is_sure]) == 1 and not SCORE_OPTIONS & set(named):
            return weigh_against_rivals(sure[0], sample)
        if sure:
            return sort_strongest_first(found)
        if found and group[0].name_match is None and not group[0].are_vectors:
            best = max((each.association.strength + each.association.noise for each in offers), default=0)
            found = offer_as_models([each for each in found if each.association.strength > best], sample)
        offers += found
    return sorted(sort_strongest_first(offers), key=lambda each: has_truth_among_models(each, sample))


def _holds_for_later_rows(reading: Reading, sample: Sample) -> bool:
    """Whether the first rows vary enough to trust.

    Those of a sorted table may show one class, or one side of a threshold.
    """
    outcomes = [*reading.outcome.get("label", ()), reading.outcome.get("correct")]
    columns = [
        name
        for name in sample.categorical_columns
        if name in outcomes or names.match_name("predicted", name) is not None
    ]
    counts = [sample.labels(name).drop_nulls().unique_counts() for name in columns]
    vary = all(len(each) > 1 and each.sort(descending=True)[1] >= FEW_ROWS for each in counts)
    return not reading.needs_full_sample and (vary or any(len(each) > 2 for each in counts))


def _accept_reading(reading: Reading, named: Named, sample: Sample) -> Named:
    """The options of a reading, after giving its warning. The user's own options win."""
    options = {**reading.options, **named}
    if reading.warning:
        warn(reading.warning + (suggest(reading.warning_fix) if reading.warning_fix else ""))
    is_class_1 = "positive" not in named and options.get("positive") == "1"
    if is_class_1 and set(sample.classes(options["label"][0])) <= {"-1", "0", "1"}:
        # Class 1 is the default, and leaving it unsaid means that a third class further down the table is refused.
        del options["positive"]
    return options


def _warn_if_the_label_is_the_prediction(usual: Named, sample: Sample) -> None:
    (label, *_), scores = usual.get("label", [""]), next(find_candidates(usual, sample))[0]
    if label in sample.categorical_columns and any(
        each.association.is_derived_from_score for each in find_readings(scores, usual, sample)
    ):
        warn(describe_derived_truth(label))


def _unrecognised_error(named: Named, schema: pl.Schema, sample: Sample, readings: list[Reading]) -> CalframeError:
    if not readings and _COCO_RESULTS <= set(schema):
        return CalframeError(
            "These are detections, and nothing says which were right. "
            "Match them to the truth first, with calframe match coco or cf.match_detections."
        )
    groups = [group for group in find_candidates(named, sample) if group and group[0].name_match is not None]
    if any(each.formulas for each in readings):
        problem = "The columns do not fit together as they are."
    elif len({str(each.scores) for each in readings}) > 1 or (readings[1:] and all(each.is_sure for each in readings)):
        problem = "The table can be read in more than one way."
    elif not groups:
        problem = _describe_missing_scores(named, schema)
    elif any("classes" in each.outcome for each in readings):
        problem = (
            f"The names do not say which label is which class of the vectors. List them with {spell_option('classes')}."
        )
    elif groups[0][0].are_vectors:
        problem = f"No column is surely the true classes of the vectors. Name it with {spell_option('label')}."
    else:
        problem = _describe_missing_outcome(named, sample)
    fixes = (
        Fix(each.meaning, unwrap_single_items(each.options), {"derive": each.formulas} if each.formulas else {})
        for each in readings
    )
    return CalframeError(f"{problem} The columns are {quote_list(schema, 30)}.{suggest(*fixes)}")


def _describe_missing_scores(named: Named, schema: pl.Schema) -> str:
    vectors = f"{spell_option('probs')} or {spell_option('logits')}"
    if CLASS_OPTIONS & set(named):
        return f"No column is surely the class vectors. Name them with {vectors}."
    problem = "No column surely holds scores" if "score" in schema else "There is no column 'score', nor one like it"
    return f"{problem}. Name the scores with {spell_option('score')}, {vectors}. With several, each is one model."


def _describe_missing_outcome(named: Named, sample: Sample) -> str:
    ways = f"{spell_option('label')} with {spell_option('predicted')} or {spell_option('positive')}"
    if label := next(iter(named.get("label") or names.filter_conventional("label", sample.categorical_columns)), None):
        aside = ": it may even be the prediction" if names.may_be_the_prediction(label) else ""
        return (
            f"{quote(label)} alone does not say which rows were right{aside}. "
            f"Pass {spell_option('correct')} for an outcome column, or {ways}."
        )
    return (
        f"There is no column 'correct', nor one that is surely the truth. Name it with {spell_option('correct')}, or "
        f"{ways}."
    )
