"""Columns whose names say nothing, such as one for each forecaster. They are offered together, as a model each."""

from dataclasses import replace

from calframe.core.columns import as_role
from calframe.messages.errors import quote_list
from calframe.messages.suggestions import current_call, takes_option
from calframe.recognition.outcomes import find_readings
from calframe.recognition.reading import Reading, combine_models
from calframe.recognition.sample import Sample
from calframe.recognition.scores import Candidate


def offer_as_models(readings: list[Reading], sample: Sample) -> list[Reading]:
    """One reading for each outcome that some single column predicts, with all the columns that model it."""
    by_outcome = {str(each.outcome): each for each in readings}
    return [_offer_all_models(each, sample) for each in by_outcome.values()]


def has_truth_among_models(reading: Reading, sample: Sample) -> bool:
    """Whether the truth's column stands between two models'. It is then more likely a model that answers yes or no."""
    models = {as_role(each).name for each in reading.scores.get("score", ())}
    places = [place for place, name in enumerate(sample.rows.columns) if name in models]
    between = sample.rows.columns[places[0] : places[-1]] if places else []
    return "label" in reading.outcome and reading.truth in between


def _offer_all_models(found: Reading, sample: Sample) -> Reading:
    """A reading of every column that models the same outcome.

    Its meaning lists the plausible columns that were left out.
    """
    readings = _read_each_against_outcome(found, sample)
    if not (models := _select_models(readings, sample)):
        # Its skill comes from a derived score, which no column holds as it stands.
        return found
    offer = combine_models([each.as_unsure() for each in models.values()], {"score": list(models)})
    # With several models, any column of fractions could be another, even a constant or a percentage. With only one, the
    # rest are probably features.
    could_be_models = sample.fractional_columns if len(models) > 1 else []
    left_out = [
        name
        for name, reading in readings.items()
        if name not in models
        and (name in could_be_models or (reading.association.is_clear and (sample.numbers(name) <= 1).all()))
    ]
    if not left_out:
        return offer
    are_not = "are not models" if left_out[1:] else "is not a model"
    return replace(offer, meaning=f"{offer.meaning}, and {quote_list(left_out)} {are_not}")


def _select_models(readings: dict[str, Reading], sample: Sample) -> dict[str, Reading]:
    """The columns that are models: those with skill, and beside several of those, any whose AUC is as high as theirs.

    A model can be so badly calibrated that it has no skill, and is then the one most worth seeing. A feature seldom has
    a model's AUC.
    """
    chances = {
        name: reading.association
        for name, reading in readings.items()
        if name in sample.fractional_columns and sample.holds_chances(name) and not reading.association.is_separated
    }
    models = {name for name, association in chances.items() if association.has_skill}
    if len(models) > 1:
        weakest = min(chances[name].strength for name in models)
        models |= {name for name, association in chances.items() if association.strength >= weakest}
    elif _needs_a_second_model(sample):
        models |= {name for name, association in chances.items() if association.is_clear}
    return {name: reading for name, reading in readings.items() if name in models}


def _read_each_against_outcome(found: Reading, sample: Sample) -> dict[str, Reading]:
    """Each column of fractions, or of 0 and 1, read as a score of the same outcome."""
    own = [*found.outcome.get("label", ()), found.outcome.get("correct"), found.outcome.get("target")]
    yes_or_no = [name for name in sample.categorical_columns if sample.holds_chances(name)]
    taken = {as_role(each).name for each in own if each is not None}
    return {
        name: reading
        for name in (*sample.fractional_columns, *yes_or_no)
        if name not in taken
        for reading in find_readings(Candidate("score", [name], None), found.outcome, sample)
    }


def _needs_a_second_model(sample: Sample) -> bool:
    """Whether the call compares models, and nothing but the columns can tell them apart."""
    call = current_call()
    has_key = "model" in sample.rows.columns or (call is not None and "across" in call.given)
    return takes_option("across") and not has_key
