"""Columns of no telling name, such as one for each forecaster, which are offered together as a model each."""

from dataclasses import replace

from calframe.core.columns import as_role
from calframe.errors import quote_list
from calframe.layouts.recognition.outcomes import readings_of
from calframe.layouts.recognition.reading import Reading, together
from calframe.layouts.recognition.sample import Sample
from calframe.layouts.recognition.scores import Scores
from calframe.suggestions import current_call, takes_option


def offer_as_models(readings: list[Reading], sample: Sample) -> list[Reading]:
    """One reading for each outcome at which some single column has skill."""
    by_outcome = {str(each.outcome): each for each in readings}
    return [_all_models_beside(each, sample) for each in by_outcome.values()]


def has_truth_among_models(reading: Reading, sample: Sample) -> bool:
    """A column of 0 and 1 between two models is likelier a model that answers yes or no, than the truth."""
    models = {as_role(each).name for each in reading.scores.get("score", ())}
    places = [place for place, name in enumerate(sample.rows.columns) if name in models]
    between = sample.rows.columns[places[0] : places[-1]] if places else []
    return "label" in reading.outcome and reading.truth in between


def _all_models_beside(found: Reading, sample: Sample) -> Reading:
    """Every column that is a model of the same outcome. Others that could be are named, so that none is lost unseen."""
    readings = _against_the_outcome(found, sample)
    if not (models := _models_among(readings, sample)):
        # Its skill comes from a derived score, which no column holds as it stands.
        return found
    offer = together([each.unsure() for each in models.values()], {"score": list(models)})
    # Among models, any column of fractions may be one: a constant, or one in percent. Beside a lone score, few are.
    could_be_models = sample.measures if len(models) > 1 else []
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


def _models_among(readings: dict[str, Reading], sample: Sample) -> dict[str, Reading]:
    """A model can be so badly calibrated that it has no skill, and it is then the one most worth seeing.

    A feature seldom has the AUC of a model, so beside several models a column that matches the weakest is one too.
    """
    chances = {
        name: reading.association
        for name, reading in readings.items()
        if name in sample.measures and sample.holds_chances(name) and not reading.association.is_separated
    }
    models = {name for name, association in chances.items() if association.has_skill}
    if len(models) > 1:
        weakest = min(chances[name].strength for name in models)
        models |= {name for name, association in chances.items() if association.strength >= weakest}
    elif _needs_a_second_model(sample):
        models |= {name for name, association in chances.items() if association.is_clear}
    return {name: reading for name, reading in readings.items() if name in models}


def _against_the_outcome(found: Reading, sample: Sample) -> dict[str, Reading]:
    """Each column of fractions, or of 0 and 1, read as a score of the same outcome."""
    own = [*found.outcome.get("label", ()), found.outcome.get("correct"), found.outcome.get("target")]
    yes_or_no = [name for name in sample.categories if sample.holds_chances(name)]
    taken = {as_role(each).name for each in own if each is not None}
    return {
        name: reading
        for name in (*sample.measures, *yes_or_no)
        if name not in taken
        for reading in readings_of(Scores("score", [name], None), found.outcome, sample)
    }


def _needs_a_second_model(sample: Sample) -> bool:
    """Whether the call compares models, and nothing but the columns can tell them apart."""
    call = current_call()
    has_key = "model" in sample.rows.columns or (call is not None and "across" in call.given)
    return takes_option("across") and not has_key
