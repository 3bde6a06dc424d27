"""Write trackeval.json. It needs `pip install trackeval`; run `python -m tests.stored.make_trackeval_cases`."""

import json
import tempfile
from pathlib import Path

from tests.scenes import write_mot_scene


def trackeval_counts(truth, tracks):
    import trackeval

    sequences = sorted(file.stem for file in tracks.iterdir())
    settings = {
        "GT_FOLDER": str(truth),
        "TRACKERS_FOLDER": str(tracks.parent),
        "TRACKERS_TO_EVAL": [tracks.name],
        "TRACKER_SUB_FOLDER": "",
        "SKIP_SPLIT_FOL": True,
        "SEQ_INFO": dict.fromkeys(sequences),
        "PRINT_CONFIG": False,
    }
    dataset = trackeval.datasets.MotChallenge2DBox(settings)
    clear, identity = (
        metric({"PRINT_CONFIG": False}) for metric in (trackeval.metrics.CLEAR, trackeval.metrics.Identity)
    )
    counts = dict.fromkeys(("count", "correct", "same_identity", "identity_switches"), 0)
    for sequence in sequences:
        data = dataset.get_preprocessed_seq_data(dataset.get_raw_seq_data(tracks.name, sequence), "pedestrian")
        figures = clear.eval_sequence(data) | identity.eval_sequence(data)
        for name, value in zip(
            counts, (data["num_tracker_dets"], figures["CLR_TP"], figures["IDTP"], figures["IDSW"]), strict=True
        ):
            counts[name] += int(value)
    return counts


if __name__ == "__main__":
    cases = []
    for seed in range(20):
        with tempfile.TemporaryDirectory() as folder:
            write_mot_scene(seed, Path(folder))
            cases.append({"seed": seed, **trackeval_counts(Path(folder) / "truth", Path(folder) / "tracks")})
    Path(__file__).with_name("trackeval.json").write_text("[\n" + ",\n".join(map(json.dumps, cases)) + "\n]\n")
