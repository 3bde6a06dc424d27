"""Write data/digits: four classifiers' cross-validated predictions on scikit-learn's digits."""

from pathlib import Path

import numpy as np
import polars as pl
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

MODELS = {
    "logistic": make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
    "naive_bayes": GaussianNB(),
    "neighbours": KNeighborsClassifier(15),
    "random_forest": RandomForestClassifier(random_state=0),
}

if __name__ == "__main__":
    images, labels = load_digits(return_X_y=True)
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    for name, model in MODELS.items():
        probs = cross_val_predict(model, images, labels, cv=folds, method="predict_proba").astype(np.float32)
        pl.DataFrame(
            {
                "example_id": np.arange(len(labels)),
                "label": labels,
                "probs": pl.Series(probs).arr.to_list(),
                "score": probs.max(axis=1),
                "correct": probs.argmax(axis=1) == labels,
            }
        ).write_parquet(Path(__file__).parent / "digits" / f"model={name}" / "part-0.parquet", mkdir=True)
