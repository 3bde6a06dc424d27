"""From the options that were given to all those that a layout needs, or to a question for the user."""

from dataclasses import replace

import polars as pl

from calframe.core.columns import as_role, inputs_of
from calframe.layouts.layout import Named
from calframe.layouts.vector_formats import is_vector
from calframe.messages.doubts import Doubt
from calframe.messages.errors import CalframeError, quote, quote_list, spell_option
from calframe.recognition import names
from calframe.recognition.convention import CLASS_OPTIONS, SCORE_OPTIONS, read_by_convention
from calframe.recognition.models import has_truth_among_models, offer_as_models
from calframe.recognition.outcomes import find_readings
from calframe.recognition.reading import FEW_ROWS, Reading, sort_strongest_first
from calframe.recognition.rivals import find_believable_readings, has_named_rivals, weigh_against_rivals
from calframe.recognition.sample import Sample, Samples
from calframe.recognition.scores import find_candidates

_COCO_RESULTS = {"image_id", "category_id", "score"}


def recognise(named: Named, schema: pl.Schema, samples: Samples) -> Named:
    """Complete the layout options: by convention if that is sure, and otherwise from a sample.

    Unless exactly one reading is sure, it raises an error that offers each as a command.
    """
    usual, is_settled = read_by_convention(named, schema)
    if usual and is_settled and not has_named_rivals(usual, named, schema):
        return usual
    for sample in samples(columns_to_sample(named, schema)):
        if usual and _predicts_chances(usual, sample):
            usual = None
        settled = usual if is_settled else None
        readings = _check_usual_names(settled, named, sample) if settled else _find_likeliest_readings(named, sample)
        sure = [each for each in readings if each.is_sure]
        if len(sure) == 1 and (sample.is_final or _holds_for_later_rows(sure[0], sample)):
            return settled or _accept_reading(sure[0], named, sample)
        if sample.is_final:
            break
    if usual and not readings:
        readings = [each for each in _check_usual_names(usual, named, sample) if each.association.is_derived_from_score]
        if "label" in named or not readings:
            # The checks of the rows will name what is wrong, unless a filter leaves only valid rows.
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


def _predicts_chances(usual: Named, sample: Sample) -> bool:
    """Whether the prediction is a probability, as y_pred is in Keras. Beside labels such as 1.5 it is a class."""
    fractional = sample.fractional_columns
    return usual.get("predicted") in fractional and usual["label"][0] not in fractional


def _check_usual_names(usual: Named, named: Named, sample: Sample) -> list[Reading]:
    """The reading that the usual names give, and any that the values make as likely."""
    (scores,), has_class_1 = next(find_candidates(usual, sample)), "label" in usual and "score" in usual
    outcome = {"positive": "1", **usual} if has_class_1 and "predicted" not in usual else usual
    found = find_readings(scores, outcome, sample)
    return weigh_against_rivals(replace(found[0], is_sure=True), scores, named, sample) if found else []


def _find_likeliest_readings(named: Named, sample: Sample) -> list[Reading]:
    """The readings of the likeliest scores that have a sure reading. If none has, every reading that could be right."""
    offers: list[Reading] = []
    for group in find_candidates(named, sample):
        scores_of = {each: scores for scores in group for each in find_believable_readings(scores, named, sample)}
        found = list(scores_of)
        if len(sure := [each for each in found if each.is_sure]) == 1:
            return weigh_against_rivals(sure[0], scores_of[sure[0]], named, sample)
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
    """The options of a reading. The user's own options win."""
    options = {**reading.options, **named}
    is_class_1 = "positive" not in named and options.get("positive") == "1"
    if is_class_1 and set(sample.classes(options["label"][0])) <= {"-1", "0", "1"}:
        # Class 1 is the default, and leaving it unsaid means that a third class further down the table is refused.
        del options["positive"]
    return options


def _unrecognised_error(named: Named, schema: pl.Schema, sample: Sample, readings: list[Reading]) -> CalframeError:
    if not readings and _COCO_RESULTS <= set(schema):
        return CalframeError(
            "These are detections, and nothing says which were right. "
            "Match them to the truth first, with calframe match coco or cf.match_detections."
        )
    groups = [group for group in find_candidates(named, sample) if group and group[0].name_match is not None]
    truths = {each.truth: each.association for each in readings if "label" in each.outcome}
    has_rival_scores = len({str(each.scores) for each in readings}) > 1
    if derived := next((name for name in truths if truths[name].is_derived_from_score), None):
        problem = (
            f"{quote(derived)} always agrees with the model, so it may be the prediction and not the truth. "
            f"Name the truth with {spell_option('label')}; {spell_option('join')} adds it from another table."
        )
    elif any(each.formulas for each in readings):
        problem = "The columns do not fit together as they are."
    elif has_rival_scores or (readings[1:] and all(each.is_sure or _is_named_truth(each) for each in readings)):
        problem = "The table can be read in more than one way."
    elif not groups:
        problem = _describe_missing_scores(named, schema)
    elif any("classes" in each.outcome for each in readings):
        problem = (
            f"The names do not say which label is which class of the vectors. List them with {spell_option('classes')}."
        )
    elif groups[0][0].are_vectors:
        problem = f"No column is surely the true classes of the vectors. Name it with {spell_option('label')}."
        problem += _advise_on_joining()
    else:
        problem = _describe_missing_outcome(named, sample)
    option = "label" if groups and not has_rival_scores else next(iter(readings[0].scores)) if readings else "score"
    option = "derive" if any(each.formulas for each in readings) else option
    what = f"{problem} The columns are {quote_list(schema, 30)}."
    return Doubt(what, [each.fix for each in readings], option).error()


def _is_named_truth(reading: Reading) -> bool:
    return "label" in reading.outcome and names.match_name("label", reading.truth) is not None


def _advise_on_joining() -> str:
    return f" If the truth is missing from this table, add it with {spell_option('join')}."


def _describe_missing_scores(named: Named, schema: pl.Schema) -> str:
    vectors = f"{spell_option('probs')} or {spell_option('logits')}"
    if CLASS_OPTIONS & set(named):
        return f"No column is surely the class vectors. Name them with {vectors}."
    problem = "No column surely holds scores" if "score" in schema else "There is no column 'score', nor one like it"
    return f"{problem}. Name the scores with {spell_option('score')}, {vectors}. With several, each is one model."


def _describe_missing_outcome(named: Named, sample: Sample) -> str:
    ways = f"{spell_option('label')} with {spell_option('predicted')} or {spell_option('positive')}"
    if label := next(iter(named.get("label") or names.filter_conventional("label", sample.categorical_columns)), None):
        values = f" (with {quote_list(sample.classes(label), 5)})" if label in sample.categorical_columns else ""
        aside = ": it may even be the prediction" if names.may_be_the_prediction(label) else ""
        return (
            f"{quote(label)}{values} alone does not say which rows were right{aside}. "
            f"Pass {spell_option('correct')} for an outcome column, or {ways}.{_advise_on_joining() if aside else ''}"
        )
    return (
        f"There is no column 'correct', nor one that is surely the truth. Name it with {spell_option('correct')}, or "
        f"{ways}.{_advise_on_joining()}"
    )
