"""Seeded random scenes for detection and tracking."""

import random


def coco_scene(seed):
    """Small whole-number boxes and two-decimal scores make ties; one image has more than 100 detections."""
    rng = random.Random(seed)

    def box():
        return [rng.randint(0, 12), rng.randint(0, 12), rng.randint(4, 10), rng.randint(4, 10)]

    annotations = [
        {
            "id": number + 1,
            "image_id": rng.randrange(5),
            "category_id": rng.randint(1, 2),
            "bbox": box(),
            "area": 1,
            "iscrowd": int(rng.random() < 0.15),
        }
        for number in range(60)
    ]
    truth = {
        "info": {},
        "images": [{"id": number, "width": 22, "height": 22} for number in range(6)],
        "categories": [{"id": number, "name": f"kind {number}"} for number in (1, 2, 3)],
        "annotations": annotations,
    }
    places = [(rng.randrange(6), rng.randint(1, 3)) for _ in range(200)] + [(0, 1)] * 130
    rng.shuffle(places)
    results = [
        {"image_id": image, "category_id": category, "bbox": box(), "score": rng.randint(1, 20) / 20, "serial": serial}
        for serial, (image, category) in enumerate(places)
    ]
    return truth, results


def write_mot_scene(seed, folder):
    """A crowd that drifts through itself, with distractors, ignored rows, gaps, ghosts and identity switches."""
    rng = random.Random(seed)
    for sequence in ("A", "B"):
        people = {
            number: [
                rng.uniform(0, 60),
                rng.uniform(0, 30),
                rng.choice([1] * 8 + [2, 3, 7, 12]),
                int(rng.random() > 0.1),
            ]
            for number in range(1, 16)
        }
        followers, truth, tracks = {number: number for number in people}, [], []
        for frame in range(1, 41):
            if rng.random() < 0.3:
                first, second = rng.sample(sorted(people), 2)
                followers[first], followers[second] = (followers[second], rng.choice([followers[first], 100 + frame]))
            seen, tracked = rng.random() > 0.05, rng.random() > 0.05
            for number, person in people.items():
                person[0] += rng.gauss(0, 2)
                person[1] += rng.gauss(0, 2)
                x, y, kind, flag = person
                if seen and rng.random() > 0.1:
                    truth.append(f"{frame},{number},{x:.3f},{y:.3f},30,60,{flag},{kind},1")
                if tracked and rng.random() > 0.1:
                    box = f"{x + rng.gauss(0, 4):.3f},{y + rng.gauss(0, 6):.3f},{rng.uniform(26, 34):.3f},60"
                    tracks.append(f"{frame},{followers[number]},{box},{rng.random():.3f},-1,-1,-1")
        for path, lines in ((f"truth/{sequence}/gt/gt.txt", truth), (f"tracks/{sequence}.txt", tracks)):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text("\n".join(lines) + "\n")
        (folder / f"truth/{sequence}/seqinfo.ini").write_text("[Sequence]\nseqLength=40\n")
