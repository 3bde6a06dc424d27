"""Write data/detection and data/tracking. Both are simulated: no image was seen and no model was run."""

import json
import random
from pathlib import Path

HERE = Path(__file__).parent


def write(path, text):
    (HERE / path).parent.mkdir(parents=True, exist_ok=True)
    (HERE / path).write_text(text + "\n")


def records(rows):
    return "[\n" + ",\n".join(json.dumps(row, separators=(",", ":")) for row in rows) + "\n]"


def any_box(rng):
    return [rng.randint(0, 480), rng.randint(0, 320), rng.randint(20, 160), rng.randint(20, 160)]


def detection(rng):
    """`careful` gives its true chance of a hit as its score; `eager` finds the same boxes and overstates it."""
    objects = [
        {"id": number + 1, "image_id": number // 4, "category_id": rng.randint(1, 3), "bbox": any_box(rng)}
        for number in range(480)
    ]
    for each in objects:
        each["iscrowd"] = int(rng.random() < 0.02)
    images = [{"id": number, "width": 640, "height": 480} for number in range(120)]
    categories = [{"id": number, "name": name} for number, name in enumerate(["person", "car", "dog"], 1)]
    sections = {"images": images, "categories": categories, "annotations": objects}
    body = ",\n".join(f'"{name}":{records(rows)}' for name, rows in sections.items())
    write("detection/truth.json", '{"info":{"description":"Simulated"},\n' + body + "}")
    found = []
    for each in objects:
        chance = rng.betavariate(2, 1.3)
        near = [max(0, round(side + rng.gauss(0, 0.05 * min(each["bbox"][2:])))) for side in each["bbox"]]
        box = near if rng.random() < chance else any_box(rng)
        found.append(({"image_id": each["image_id"], "category_id": each["category_id"], "bbox": box}, chance))
    for name, power in (("careful", 1), ("eager", 0.3)):
        write(f"detection/{name}.json", records(row | {"score": round(chance**power, 3)} for row, chance in found))


def tracking(rng, sequence):
    """Walkers cross the scene. The tracker writes no scores, drifts when unsure, and now and then starts anew."""
    truth, detections, tracks = [], [], []
    for walker in range(1, 21):
        start, x, y, track = rng.randint(1, 30), rng.uniform(0, 1200), rng.uniform(0, 500), walker
        for frame in range(start, start + 25):
            x += rng.gauss(6, 2)
            truth.append((frame, walker, round(x), round(y), 40, 100, 1, 1, 1))
            chance = rng.betavariate(6, 1.2)
            box = (round(x + (rng.gauss(0, 2) if rng.random() < chance else 25)), round(y), 40, 100)
            track += 100 * (rng.random() < 0.03)
            detections.append((frame, -1, *box, round(chance, 3)))
            tracks.append((frame, track, *box, -1, -1, -1, -1))
    files = {f"truth/{sequence}/gt/gt": truth, f"detections/{sequence}": detections, f"tracker/{sequence}": tracks}
    for name, rows in files.items():
        write(f"tracking/{name}.txt", "\n".join(",".join(map(str, row)) for row in sorted(rows)))


if __name__ == "__main__":
    seeded = random.Random(0)
    detection(seeded)
    for place in ("square", "street"):
        tracking(seeded, place)
