"""Write data/sweep: three recipes' cross-validated predictions on three data sets, with five seeds each."""

import warnings
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

DATASETS = {"cancer": load_breast_cancer, "digits": load_digits, "wine": load_wine}
MODELS = {
    "forest": lambda seed: RandomForestClassifier(50, random_state=seed),
    "network": lambda seed: make_pipeline(StandardScaler(), MLPClassifier(32, max_iter=300, random_state=seed)),
    "short_network": lambda seed: make_pipeline(StandardScaler(), MLPClassifier(32, max_iter=40, random_state=seed)),
}

if __name__ == "__main__":
    # The short network is stopped early on purpose.
    warnings.simplefilter("ignore", ConvergenceWarning)
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    for model, dataset, seed in product(MODELS, DATASETS, range(5)):
        features, labels = DATASETS[dataset](return_X_y=True)
        probs = cross_val_predict(MODELS[model](seed), features, labels, cv=folds, method="predict_proba")
        folder = Path(__file__).parent / "sweep" / f"model={model}" / f"dataset={dataset}" / f"seed={seed}"
        pl.DataFrame(
            {
                "example_id": np.arange(len(labels), dtype=np.int16),
                "score": probs.max(axis=1).astype(np.float32),
                "correct": probs.argmax(axis=1) == labels,
            }
        ).write_parquet(folder / "part-0.parquet", mkdir=True)
