"""From one table of detections to a row for each that counts."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from calframe.core.columns import col
from calframe.core.rules import Rule
from calframe.detection.boxes import (
    CATEGORY_NAMES,
    SCORE_NAMES,
    Boxes,
    BoxFormat,
    number_rule,
    present_rule,
    require_column,
)
from calframe.detection.greedy import beyond_cap, match_greedily
from calframe.detection.truth import IMAGE_NAMES, Truth
from calframe.engine.bad_rows import check_frame
from calframe.errors import CalframeError, counted, listed, note, shown, warn

MATCH_COLUMNS = (
    *("model", "image_id", "category", "category_has_truth", "iou_threshold", "score", "correct", "iou"),
    *("size", "cx", "cy", "width", "height"),
)

_CHUNK_ROWS = 1_000_000
_SMALL, _MEDIUM = 32**2, 96**2


@dataclass(frozen=True)
class Settings:
    thresholds: Sequence[float]
    max_detections: int
    min_score: float | None
    box_format: BoxFormat
    drop_unknown_images: bool


@dataclass(frozen=True, eq=False)
class Detections:
    """The frame is scanned several times, so its rows must come in the same order each time."""

    frame: pl.LazyFrame
    model: str
    truth: Truth
    settings: Settings

    def matches(self) -> pl.LazyFrame:
        """Matching keeps one number a detection; the rows themselves stream from the source again."""
        rows = self._checked_rows()
        return self.rows_with(self._ious(rows))

    def rows_with(self, ious: Sequence[pl.Series]) -> pl.LazyFrame:
        """`ious` has, for each threshold and row, the matched IoU, 0 for a miss, or null if it is not counted."""
        extras = [name for name in self._schema if name not in self._used]
        renamed = {f"extra_{at}": f"input_{name}" if name in MATCH_COLUMNS else name for at, name in enumerate(extras)}
        plain = self._plain(**{alias: col(name) for alias, name in zip(renamed, extras, strict=True)})
        return pl.concat(
            self._described(plain.with_columns(iou=pl.lit(iou).gather(pl.col("row"))).drop_nulls("iou"), threshold)
            .select(*MATCH_COLUMNS, *renamed)
            .rename(renamed)
            for threshold, iou in zip(self.settings.thresholds, ious, strict=True)
        )

    @cached_property
    def _schema(self) -> pl.Schema:
        return self.frame.collect_schema()

    @cached_property
    def _place(self) -> str:
        return f"the detections {shown(self.model)}"

    @cached_property
    def _boxes(self) -> Boxes:
        return Boxes.find(self._schema, self.settings.box_format, self._place)

    @cached_property
    def _names(self) -> list[str]:
        """The columns of image, category and score."""
        return [
            require_column(self._schema, names, self._place) for names in (IMAGE_NAMES, CATEGORY_NAMES, SCORE_NAMES)
        ]

    @property
    def _used(self) -> set[str]:
        return {*self._boxes.columns, *self._names, "model", "segmentation", "keypoints"}

    def _plain(self, **extras: pl.Expr) -> pl.LazyFrame:
        image, category, score = self._names
        return self.frame.select(
            **self._boxes.xywh,
            **extras,
            model=pl.col("model").cast(pl.String) if "model" in self._schema else pl.lit(self.model),
            image=self.truth.image_position(self._schema, image),
            category=self.truth.category_position(self._schema, category),
            own_category=col(category),
            score=col(score).cast(pl.Float64, strict=False),
        ).with_row_index("row")

    def _checked_rows(self) -> int:
        boxes, (image, category, score), truth = self._boxes, self._names, self.truth
        rules = [boxes.rule(), number_rule(score), present_rule(category)]
        if truth.lists_categories:
            advice = f"It lists {listed(truth.categories['id'])}. Does the model number its classes differently?"
            known = truth.category_position(self._schema, category).is_not_null()
            rules[-1] = Rule(category, "name a category of the truth", col(category), known, advice)
        if not self.settings.drop_unknown_images:
            advice = (
                "To leave these detections out, pass --drop-unknown-images (drop_unknown_images=True in Python). "
                "A truth table lists an image with no objects by a row with a null box."
            )
            listed_image = truth.image_position(self._schema, image).is_not_null()
            rules.append(Rule(image, "name an image of the truth", col(image), listed_image, advice))
        check_frame(self.frame, rules, self._place)
        known = truth.category_position(self._schema, category).is_not_null()
        rows, any_known = self.frame.select(pl.len(), known.any()).collect().row(0)
        if rows and truth.boxes.height and not any_known:
            own = self.frame.select(col(category).unique().head(6)).collect().to_series()
            warn(
                f"No category of {self._place} is in the truth, so all are incorrect: they have {listed(own)}, "
                f"and the truth has {listed(truth.categories['id'], 6)}."
            )
        return int(rows)

    def _ious(self, rows: int) -> list[pl.Series]:
        settings, left_out = self.settings, Counter[str]()
        ious = [pl.repeat(None, rows, dtype=pl.Float64, eager=True) for _ in settings.thresholds]
        chunks = max(1, math.ceil(rows / _CHUNK_ROWS))
        for chunk in range(chunks):
            # An image's detections stay together. Those on unknown images ride in the first chunk, to be counted.
            found = self._plain().filter(pl.col("image").fill_null(0) % chunks == chunk).collect()
            found = self._counted(found.with_columns(pl.col("model").rank("dense").fill_null(0)), left_out)
            hits = match_greedily(found, self.truth.boxes, settings.thresholds)
            for iou, hit, threshold in zip(ious, hits, settings.thresholds, strict=True):
                iou.scatter(found["row"], 0.0).scatter(hit["row"], hit["iou"])
                left_out[f"absorbed by crowds at IoU {threshold}"] += hit["iou"].null_count()
        note(
            f"{shown(self.model)}: {counted(rows, 'detection')}; "
            + ", ".join(f"{count:,} {why}" for why, count in left_out.items())
            + "."
        )
        if not rows:
            warn(f"There are no rows in {self._place}.")
        return ious

    def _counted(self, found: pl.DataFrame, left_out: Counter[str]) -> pl.DataFrame:
        settings, kept = self.settings, found
        if settings.drop_unknown_images:
            kept = found.drop_nulls("image")
            left_out["on unknown images"] += found.height - kept.height
        if settings.min_score is not None:
            found, kept = kept, kept.filter(pl.col("score") >= settings.min_score)
            left_out[f"filtered for a score under {settings.min_score}"] += found.height - kept.height
        capped = beyond_cap(kept, settings.max_detections)
        left_out[f"capped past {settings.max_detections} an image and category"] += len(capped)
        return kept.filter(~pl.col("row").is_in(capped.implode())) if len(capped) else kept

    def _described(self, rows: pl.LazyFrame, threshold: float) -> pl.LazyFrame:
        truth = self.truth
        x, y, w, h, image, category = map(pl.col, ("x", "y", "w", "h", "image", "category"))
        width, height = (pl.lit(truth.images[side]).gather(image) for side in ("width", "height"))
        has_truth = truth.boxes.filter(~pl.col("crowd"))["category"].unique()
        return rows.with_columns(
            image_id=pl.lit(truth.images["id"]).gather(image),
            category=pl.lit(truth.categories["name"]).gather(category) if truth.lists_categories else "own_category",
            category_has_truth=category.is_in(has_truth.implode()).fill_null(False),
            iou_threshold=pl.lit(threshold, pl.Float64),
            correct=pl.col("iou") > 0,
            size=pl.when(w * h < _SMALL)
            .then(pl.lit("small"))
            .when(w * h < _MEDIUM)
            .then(pl.lit("medium"))
            .otherwise(pl.lit("large")),
            cx=(x + w / 2) / width,
            cy=(y + h / 2) / height,
            width=w / width,
            height=h / height,
        )


def check_thresholds(thresholds: Sequence[float]) -> None:
    if not thresholds or not all(0 < threshold <= 1 for threshold in thresholds):
        raise CalframeError(f"An IoU threshold must be above 0 and at most 1, such as 0.5; got {listed(thresholds)}.")
