"""Prediction tables as common tools write them, with generated values and the right figure for each.

The headers and their meanings follow each tool's documentation, its source, or output that its users have published.
Those marked "by hand" are as people spell them. Where a tool writes no true class, one is added by a name of its own.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

ROWS = 600
IRIS = np.array(["setosa", "versicolor", "virginica"])


def ece(score, outcome):
    bins = np.minimum((score * 10).astype(int), 9)
    return np.abs(np.bincount(bins, outcome - score, 10)).sum() / len(score)


@dataclass
class Table:
    rows: pl.DataFrame
    ece: list[float]
    """Of the right reading, a figure for each model; none if the table has no right reading."""
    is_bare: bool = True
    """Whether it needs no options. Otherwise the first suggestion must be right."""


def tables(seed=0, rows=ROWS):
    rng = np.random.default_rng(seed)
    smoker, urban, size = rng.integers(0, 2, rows), rng.integers(0, 2, rows), rng.normal(size=rows)
    features = {"age": rng.uniform(18, 90, rows).round(1), "smoker": smoker, "urban": urban, "share": rng.random(rows)}
    logit = 1.8 * size + 0.6 * smoker - 0.9
    y = (rng.random(rows) < 1 / (1 + np.exp(-logit))).astype(int)
    # Overconfident, so that each reading has a figure of its own.
    z = 1.4 * logit + 0.4
    p, other = 1 / (1 + np.exp(-z)), 1 / (1 + np.exp(-0.6 * logit - rng.normal(size=rows)))
    said, top = (p > 0.5).astype(int), np.maximum(p, 1 - p)
    risk, both, top_label = [ece(p, y)], [ece(p, y), ece(other, y)], [ece(top, said == y)]

    logits = rng.normal(size=(rows, 3)) * 2
    truth = (logits * 0.7 + rng.gumbel(size=(rows, 3))).argmax(1)
    probs = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    best, most = probs.argmax(1), probs.max(1)
    classes = [ece(most, best == truth)]
    ids, folds = np.arange(rows), np.arange(rows) % 5

    def words(values, no="no", yes="yes"):
        return np.array([no, yes])[values]

    def wide(template, names=IRIS):
        return {template.format(name): probs[:, at] for at, name in enumerate(names)}

    def records(names, values, field):
        ranked = (sorted(zip(names, row, strict=True), key=lambda pair: -pair[1]) for row in values.tolist())
        return [[{"label": name, field: value} for name, value in row] for row in ranked]

    def spark(values):
        return [{"type": 1, "size": None, "indices": None, "values": row} for row in values.tolist()]

    def table(columns, figures, is_bare=True):
        return Table(pl.DataFrame(columns), figures, is_bare)

    def asked(columns, figures=()):
        return table(columns, list(figures), is_bare=False)

    two = np.stack([1 - p, p], 1)
    return {
        "scikit-learn by hand": table({"y_true": y, "y_pred": said, "y_prob": p}, risk),
        "by hand, cut at 0.8": table({"y_true": y, "y_pred": (p > 0.8).astype(int), "y_score": p}, risk),
        "by hand, with a flag": table({"y_true": y, "y_pred": said, "y_prob": p, "correct": said == y}, risk),
        "by hand, out of fold": table({"y_true": y, "oof_proba": p, "fold": folds}, risk),
        "by hand, in full": table({"true_label": y, "predicted_prob": p, "predicted_label": said}, risk),
        "by hand, camel case": table({"actualClass": y, "predictedProbability": p}, risk),
        "by hand, a risk score": table({"risk_score": p, "label": y}, risk),
        "by hand, words": table({"label": words(y, "ham", "spam"), "prob": p}, risk),
        "by hand, a stem": table(
            {"amount": features["age"], "churn_true": y, "churn_pred": said, "churn_pred_proba": p}, risk
        ),
        "by hand, a named event": table({**features, "default": y, "prob_default": p}, risk),
        "by hand, two models": table({"p_a": p, "p_b": other, "label": y}, both),
        "by hand, two models and their cuts": table(
            {"y": y, "lr_pred": said, "lr_proba": p, "rf_pred": (other > 0.5).astype(int), "rf_proba": other}, both
        ),
        "by hand, numbered models": table({"score_0": p, "score_1": other, "target": y}, both),
        "by hand, many features": asked({**features, "died": y, "prediction": said, "predicted_probability": p}, risk),
        "by hand, a credit score": table({"score": (850 - 500 * p).round(), "default_prob": p, "target": y}, risk),
        "by hand, percentages": asked({"actual": y, "churn_probability_pct": 100 * p}, risk),
        "by hand, no telling name": asked({**features, "outcome": y, "xgb": p}, risk),
        "by hand, football": asked(
            {"outcome": np.array(list("WDL"))[truth], **wide("p_{}", ["win", "draw", "loss"])}, classes
        ),
        "pandas of predict_proba": table({"0": 1 - p, "1": p, "y_true": y}, top_label),
        "pandas of classes_": table({**wide("{}"), "predicted": IRIS[best], "actual": IRIS[truth]}, classes),
        "Keras by hand, sigmoid": table({"y_true": y, "y_pred": p}, risk),
        "Keras by hand, one-hot": table(
            {**wide("pred_{}", "012"), **{f"true_{at}": (truth == at) * 1 for at in (2, 1, 0)}}, classes
        ),
        "Keras by hand, by position": table(
            {"filename": ids.astype(str), "label": IRIS[truth], **wide("prob_{}", "012")}, classes
        ),
        "OpenML": table(
            {"fold": folds, "row_id": ids, "prediction": IRIS[best], "correct": IRIS[truth], **wide("confidence.{}")},
            classes,
        ),
        "OpenML, classes 0 and 1": table(
            {"prediction": said, "correct": y, "confidence.0": 1 - p, "confidence.1": p}, top_label
        ),
        "H2O": table({"predict": (p > 0.4).astype(int), "p0": 1 - p, "p1": p, "label": y}, top_label),
        "H2O, named classes": table({"predict": IRIS[best], **wide("{}"), "Species": IRIS[truth]}, classes),
        "H2O, calibrated too": asked(
            {"predict": said, "p0": 1 - p, "p1": p, "cal_p0": 1 - other, "cal_p1": other, "y": y}, top_label
        ),
        "H2O, no truth": asked({"predict": said, "p0": 1 - p, "p1": p}),
        "PyCaret 2": table(
            {**features, "Purchase": words(y, "CH", "MM"), "Label": words(said, "CH", "MM"), "Score": top}, top_label
        ),
        "PyCaret 2, raw scores": table({"species": IRIS[truth], "Label": IRIS[best], **wide("Score_{}")}, classes),
        "PyCaret 3": table(
            {
                **features,
                "Purchase": words(y, "CH", "MM"),
                "prediction_label": words(said, "CH", "MM"),
                "prediction_score": top,
            },
            top_label,
        ),
        "PyCaret 3, classes 0 and 1": asked(
            {**features, "Survived": y, "prediction_label": said, "prediction_score": top}, top_label
        ),
        "AutoGluon": table({" <=50K": 1 - p, " >50K": p, "class": words(y, " <=50K", " >50K")}, top_label),
        "AutoGluon Cloud, no truth": asked({"class": IRIS[best], **wide("{}_proba")}),
        "automlbenchmark": table({"no": 1 - p, "yes": p, "predictions": words(said), "truth": words(y)}, top_label),
        "mljar": table({"target": y, "prediction": p}, risk),
        "mljar, words": table({"target": y, "prediction_0_for_no_1_for_yes": p}, risk),
        "mljar, three classes": table({"target": truth, **wide("prediction_{}", "012")}, classes),
        "mljar, named classes": table({"target": truth, **wide("prediction_{}")}, classes),
        "mljar predict_all, no truth": asked(
            {"prediction_0": 1 - p, "prediction_1": p, "label": (p > 0.4).astype(int)}
        ),
        "BigQuery ML": table(
            {"predicted_stroke": said, "predicted_stroke_probs": records([0, 1], two, "prob"), **features, "stroke": y},
            top_label,
        ),
        "BigQuery ML, words": table(
            {
                "predicted_label": IRIS[best],
                "predicted_label_probs": records(IRIS.tolist(), probs, "prob"),
                "label": IRIS[truth],
            },
            classes,
        ),
        "tidymodels": table(
            {"id": folds, ".pred_class": IRIS[best], **wide(".pred_{}"), ".row": ids, "Species": IRIS[truth]}, classes
        ),
        "tidymodels, yes first": table(
            {".pred_yes": p, ".pred_no": 1 - p, ".pred_class": words(said), "canceled": words(y)}, top_label
        ),
        "caret": table({"pred": IRIS[best], "obs": IRIS[truth], **wide("{}"), "rowIndex": ids, "mtry": 2}, classes),
        "mlr3": table({"row_ids": ids, "truth": IRIS[truth], "response": IRIS[best], **wide("prob.{}")}, classes),
        "Spark": table(
            {
                "label": y * 1.0,
                "rawPrediction": spark(np.stack([-z, z], 1)),
                "probability": spark(two),
                "prediction": said * 1.0,
            },
            top_label,
        ),
        "Spark, printed": table(
            {"label": y * 1.0, "probability": [str(row) for row in two.tolist()], "prediction": said * 1.0}, top_label
        ),
        "Ludwig": table(
            {
                "species_predictions": IRIS[best],
                "species_probability": most,
                **wide("species_probabilities_{}"),
                "species": IRIS[truth],
            },
            classes,
        ),
        "Weka": table(
            {
                "inst#": ids,
                "actual": words(y, "1:good", "2:bad"),
                "predicted": words(said, "1:good", "2:bad"),
                "prediction": top,
            },
            top_label,
        ),
        "RapidMiner": table(
            {"dm": words(y), "prediction(dm)": words(said), "confidence(yes)": p, "confidence(no)": 1 - p}, top_label
        ),
        "KNIME": table({"class": IRIS[truth], **wide("P (class={})"), "Prediction (class)": IRIS[best]}, classes),
        "Orange": table({"iris": IRIS[truth], "Tree": IRIS[best], **wide("Tree ({})"), "Fold": folds}, classes),
        "Azure ML": table(
            {
                **features,
                "income": words(y, "low", "high"),
                "Scored Labels": words(said, "low", "high"),
                "Scored Probabilities": p,
            },
            risk,
        ),
        "Azure ML, three classes": table(
            {"species": IRIS[truth], **wide('Scored Probabilities for Class "{}"'), "Scored Labels": IRIS[best]},
            classes,
        ),
        "Vertex AI": table({**features, "churn": y, "churn_0_score": 1 - p, "churn_1_score": p}, top_label),
        "Dataiku": asked(
            {**features, "high_revenue": y, "proba_0": 1 - p, "proba_1": p, "prediction": said}, top_label
        ),
        "DataRobot": table(
            {
                "bad": y,
                "bad_1_PREDICTION": p,
                "bad_0_PREDICTION": 1 - p,
                "bad_PREDICTION": said,
                "THRESHOLD": 0.5,
                "POSITIVE_CLASS": 1,
            },
            top_label,
        ),
        "SAS": table({"BAD": y, "I_BAD": said, "P_BAD1": p, "P_BAD0": 1 - p}, top_label),
        "CatBoost": table({"SampleId": ids, "RawFormulaVal": z, "Probability": p, "Class": said, "Label": y}, risk),
        "CatBoost, three classes": table(
            {"SampleId": ids, **wide("Probability:Class={}", "012"), "Label": truth}, classes
        ),
        "NannyML": asked({**features, "y_pred_proba": p, "y_pred": said, "repaid": y}, risk),
        "Evidently": table({"target": words(y, "not_churn", "churn"), "churn": p, "not_churn": 1 - p}, top_label),
        "Hugging Face pipeline": table({"label": IRIS[best], "score": most, "true_label": IRIS[truth]}, classes),
        "Hugging Face pipeline, no truth": asked({"label": words(said, "NEGATIVE", "POSITIVE"), "score": top}),
    }
