"""One model's detections: checking them, matching them, and giving a row for each that counts."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from calframe.boxes.detection.boxes import BOX, OTHER_SHAPES, BoxColumns, find_column, require_column
from calframe.boxes.detection.diagnosis import BoxReading, check_match, check_rotated_boxes
from calframe.boxes.detection.greedy import find_rows_beyond_cap, match_greedily
from calframe.boxes.detection.settings import MatchSettings
from calframe.boxes.detection.truth import Truth
from calframe.core.columns import col
from calframe.core.rules import Fault
from calframe.layouts.kinds import MATCH_COLUMNS
from calframe.layouts.layout import AdvisedRule
from calframe.messages.doubts import Doubt
from calframe.messages.errors import note, pluralize, quote, quote_list, warn
from calframe.messages.suggestions import Fix, suggest
from calframe.prepare.bad_rows import check_frame, number_rule, present_rule

_SMALL, _MEDIUM = 32**2, 96**2
OUTCOME_COLUMNS = {"box": pl.Int32, "iou": pl.Float64}
_LVIS_CAP = 300
_NO_MATCH = -1
_ON_UNKNOWN_IMAGES = "left out on unknown images"


@dataclass(frozen=True, eq=False)
class Detections:
    """One table of detections.

    Its frame is scanned several times, so its rows must come in the same order each time.
    """

    frame: pl.LazyFrame
    model: str
    truth: Truth
    settings: MatchSettings
    is_normalised: bool = False
    """Whether its boxes are in shares of the image, and not in pixels."""
    follows_box_format: bool = True
    """Whether the option `box_format` applies. It does not to a COCO data set, which is always `xywh`."""

    def match(self) -> pl.LazyFrame:
        """The matched rows.

        Only two numbers are held for each detection; the rows themselves stream from the source again.
        """
        rows = self._check_and_count_rows()
        self._check_other_shapes()
        return self.rows_with_outcomes(self._match_in_chunks(rows))

    def rows_with_outcomes(self, outcomes: Sequence[pl.DataFrame]) -> pl.LazyFrame:
        """The output rows, given a table for each threshold with each detection's matched `box` and its `iou`.

        Both are null for a detection that is not counted.
        """
        extras = [name for name in self._schema if name not in self._used_columns]
        renamed = {f"extra_{at}": f"input_{name}" if name in MATCH_COLUMNS else name for at, name in enumerate(extras)}
        plain = self._select_plain(**{alias: col(name) for alias, name in zip(renamed, extras, strict=True)})
        found = (plain.with_columns(pl.lit(each).gather(pl.col("row")) for each in outcome) for outcome in outcomes)
        return pl.concat(
            self._add_output_columns(rows.drop_nulls("box"), threshold).select(*MATCH_COLUMNS, *renamed).rename(renamed)
            for threshold, rows in zip(self.settings.thresholds, found, strict=True)
        )

    @cached_property
    def _schema(self) -> pl.Schema:
        return self.frame.collect_schema()

    @cached_property
    def _place(self) -> str:
        return f"the detections {quote(self.model)}"

    @cached_property
    def _boxes(self) -> BoxColumns | None:
        """Where the boxes are. None if masks or poses are matched and some have no box: their envelopes then serve."""
        shape = self.settings.shape.column
        box_format = self.settings.box_format if self.follows_box_format else "xywh"
        boxes = BoxColumns.find_beside_shape(shape, self._schema, box_format, self._place)
        return None if boxes and shape and self.frame.select(boxes.is_absent.any()).collect().item() else boxes

    @cached_property
    def _required_columns(self) -> list[str]:
        """The columns of image, category and score."""
        return [require_column(self._schema, role, self._place) for role in ("image", "category", "score")]

    @property
    def _used_columns(self) -> set[str]:
        return {*(self._boxes.columns if self._boxes else ("bbox",)), *self._required_columns, "model", *OTHER_SHAPES}

    @property
    def _image(self) -> pl.Expr:
        return self.truth.image_position(
            self._schema, self._required_columns[0], find_column(self._schema, "file_name")
        )

    @property
    def _category(self) -> pl.Expr:
        return self.truth.category_position(self._schema, self._required_columns[1], self.settings.class_offset)

    def _select_plain(self, **extras: pl.Expr) -> pl.LazyFrame:
        """The detections under fixed names, with the image and the category as positions in the truth's lists."""
        _, category, score = self._required_columns
        shape = self.settings.shape
        rows = self.frame.select(
            **(self._boxes.xywh if self._boxes else {}),
            **({"shape": col(shape.column)} if shape.column else {}),
            **extras,
            model=pl.col("model").cast(pl.String) if "model" in self._schema else pl.lit(self.model),
            image=self._image,
            category=self._category,
            own_category=col(category),
            score=col(score).cast(pl.Float64, strict=False),
        )
        return self.truth.convert_to_truth_units(rows.with_row_index("row"), shape, self.is_normalised)

    def _check_and_count_rows(self) -> int:
        (image, category, score), truth, shape = self._required_columns, self.truth, self.settings.shape
        rules = [*([self._boxes.rule()] if self._boxes else []), number_rule(score)]
        rules += [present_rule(shape.column)] if shape.column else []
        known = self._category.is_not_null()
        if truth.lists_categories:
            rules.append(
                AdvisedRule(category, "name a category of the truth", col(category), known, self._advise_on_categories)
            )
        else:
            rules.append(present_rule(category))
        if not self.settings.drop_unknown_images:
            advice = Fix(
                "To list an image that has no objects, add a row with a null box, or an empty YOLO label file. "
                "Or else leave these detections out",
                {"drop_unknown_images": True},
            )
            rules.append(
                AdvisedRule(image, "name an image of the truth", col(image), self._image.is_not_null(), advice)
            )
        is_valid = pl.all_horizontal(rule.holds.fill_null(False) for rule in rules).all()
        rows, any_known, all_valid = self.frame.select(pl.len(), known=known.any(), is_valid=is_valid).collect().row(0)
        if not all_valid:
            check_frame(self.frame, rules, self._place)
        if self._schema[image].is_numeric() and not find_column(self._schema, "file_name"):
            truth.refuse_equal_numbers(self.frame.select(col(image)), self._place)
        if rows and truth.boxes.height and not any_known:
            own = self.frame.select(col(category).unique().sort().head(6)).collect().to_series()
            what = (
                f"No category of {self._place} is in the truth, so all would be incorrect: they have "
                f"{quote_list(own)}, and the truth has {quote_list(truth.categories['id'], 6)}. Name them alike."
            )
            readings = [Fix("If the model found only other things", {"class_offset": self.settings.class_offset})]
            if own.dtype.is_integer() and truth.categories["id"].dtype.is_integer():
                shift = int(min(truth.categories["id"]) - min(own))
                readings.insert(0, Fix(f"If its {min(own)} is the truth's {min(own) + shift}", {"class_offset": shift}))
            Doubt(what, readings, "class_offset").raise_unless_named(self.settings.given)
        return int(rows)

    def _advise_on_categories(self, fault: Fault) -> str | Fix:
        ids = self.truth.categories["id"]
        own = self.frame.select(col(self._required_columns[1]).unique().drop_nulls()).collect().to_series()
        for shift in (-1, 1) if ids.dtype.is_integer() and own.dtype.is_integer() else ():
            if shift != self.settings.class_offset and {number + shift for number in own} <= set(ids):
                meaning = f"It lists {min(ids)} to {max(ids)}, and the model may number them differently"
                return Fix(meaning, {"class_offset": shift})
        return f"It lists {quote_list(ids)}. Does the model number its classes differently?"

    def _check_other_shapes(self) -> None:
        if self.settings.iou_type:
            return
        for column, kind in OTHER_SHAPES.items():
            if column in self._schema:
                instead = (
                    suggest(Fix("To match that instead", {"iou_type": kind})) if column in self.truth.columns else ""
                )
                note(f"Matching boxes, though {self._place} also have {quote(column)}.{instead}")
        if rotated := find_column([*self._schema, *self.truth.columns], "rotated_box"):
            check_rotated_boxes(f"{quote(rotated)} suggests rotated boxes.", self.settings.given)

    def _match_in_chunks(self, rows: int) -> list[pl.DataFrame]:
        """The outcomes for `rows_with_outcomes`, a chunk of images at a time. Notes give the counts."""
        settings, left_out, counts = self.settings, Counter[str](), []
        blank = pl.DataFrame(schema=OUTCOME_COLUMNS)
        outcomes = [blank.clear(rows).get_columns() for _ in settings.thresholds]
        chunks = max(1, math.ceil(rows / settings.shape.chunk_rows))
        for chunk in range(chunks):
            # An image's detections stay together. Those on unknown images go in the first chunk, so that they are
            # counted.
            found = self._select_plain().filter(pl.col("image").fill_null(0) % chunks == chunk).collect()
            names = found["model"].alias("name")
            found = self._keep_counted(found.with_columns(names, pl.col("model").rank("dense").fill_null(0)), left_out)
            matched = match_greedily(found, self.truth.boxes, settings.thresholds, settings.shape, settings.sigmas)
            not_exhaustive = found.join(self.truth.non_exhaustive_pairs, on=["image", "category"], how="semi")["row"]
            for (box, iou), pairs, threshold in zip(outcomes, matched, settings.thresholds, strict=True):
                hits, absorbed = pairs.filter(~pl.col("ignored")), pairs.filter("ignored")["row"]
                box.scatter(found["row"], _NO_MATCH).scatter(not_exhaustive, None).scatter(absorbed, None)
                box.scatter(hits["row"], hits["box"].cast(pl.Int32))
                iou.scatter(found["row"], 0.0).scatter(hits["row"], hits["iou"])
                left_out[f"absorbed by crowds at IoU {threshold}"] += len(absorbed)
                if self.truth.is_lvis:
                    unmatched = box[found["row"]].null_count() - len(absorbed)
                    left_out[f"unmatched at IoU {threshold} where labels are not exhaustive"] += unmatched
                own = found.select("name", counted=box[found["row"]].is_not_null(), correct=box[found["row"]] >= 0)
                counts.append(own.group_by("name", threshold=pl.lit(threshold)).sum())
            if not chunk and found.height and self.truth.boxes.height:
                most = max(pairs.filter(~pl.col("ignored")).height for pairs in matched)
                check_match(found, self.truth, settings, most, self._place, self._box_reading)
        self._note_counts(rows, left_out, pl.concat(counts))
        return [pl.DataFrame(columns) for columns in outcomes]

    def _note_counts(self, rows: int, left_out: Counter[str], counts: pl.DataFrame) -> None:
        """Say what was left out, and give each model's precision and recall at each threshold."""
        reasons = ", ".join(f"{count:,} {why}" for why, count in left_out.items())
        note(f"{quote(self.model)}: {pluralize(rows, 'detection')}; {reasons}.")
        if not rows:
            warn(f"There are no rows in {self._place}.")
        elif rows == left_out[_ON_UNKNOWN_IMAGES]:
            warn(f"None of {self._place} is on an image of the truth. Check that both sides name the images alike.")
        totals = counts.group_by("name", "threshold").sum().sort("name", "threshold")
        objects = int(self.truth.objects.sum())
        for name, threshold, count, correct in totals.filter(pl.col("counted") > 0).rows():
            recall = f", recall {correct / objects:.3f} of {pluralize(objects, 'object')}" if objects else ""
            figures = f"{count:,} counted, {correct:,} correct; precision {correct / count:.3f}{recall}"
            note(f"{quote(name)} at IoU {threshold}: {figures}.")

    @property
    def _box_reading(self) -> BoxReading | None:
        boxes = self._boxes
        if boxes is None or boxes.is_outline or self.is_normalised or self.settings.shape.column:
            return None
        box_format_applies = boxes.follows_box_format and self.follows_box_format
        return BoxReading(
            boxes.format, box_format_applies and not self.truth.follows_box_format, self.settings.box_format
        )

    def _keep_counted(self, found: pl.DataFrame, left_out: Counter[str]) -> pl.DataFrame:
        """The detections that the rules count. `left_out` gains how many were left out, by reason."""
        settings, lvis = self.settings, self.truth.is_lvis

        def keep(kept: pl.DataFrame, why: str) -> pl.DataFrame:
            left_out[why] += found.height - kept.height
            return kept

        if settings.drop_unknown_images:
            found = keep(found.drop_nulls("image"), _ON_UNKNOWN_IMAGES)
        if (least := settings.min_score) is not None:
            found = keep(found.filter(pl.col("score") >= least), f"left out with a score under {least}")
        cap = settings.max_detections or (_LVIS_CAP if lvis else settings.shape.max_detections)
        capped = find_rows_beyond_cap(found, ("model", "image") if lvis else ("model", "image", "own_category"), cap)
        kept = found.filter(~pl.col("row").is_in(capped.implode())) if len(capped) else found
        found = keep(kept, f"left out beyond the limit of {cap} per image{'' if lvis else ' and category'}")
        if self.truth.checked_pairs is not None:
            found = keep(found.filter(pl.col("w") * pl.col("h") > 0), "left out with no area")
            judged = found.join(self.truth.checked_pairs, on=["image", "category"], how="semi", maintain_order="left")
            found = keep(judged, "of categories that their image was not checked for")
        return found

    def _add_output_columns(self, rows: pl.LazyFrame, threshold: float) -> pl.LazyFrame:
        truth = self.truth
        x, y, w, h, image, category, box = map(pl.col, (*BOX, "image", "category", "box"))
        width, height = pl.col("image_width"), pl.col("image_height")
        objects = pl.lit(truth.objects).gather(category).fill_null(0)
        small, medium = (w * h < limit for limit in (_SMALL, _MEDIUM))
        size = pl.when(small).then(pl.lit("small")).when(medium).then(pl.lit("medium")).otherwise(pl.lit("large"))
        # The detection's own id, so that a map fitted by it applies to the file that it came from.
        by_number = self._schema[self._required_columns[1]].is_numeric()
        return rows.with_columns(
            image_id=pl.lit(truth.images["id"]).gather(image),
            category=pl.lit(truth.categories["name"]).gather(category) if truth.lists_categories else "own_category",
            category_has_truth=objects > 0,
            iou_threshold=pl.lit(threshold, pl.Float64),
            correct=box != _NO_MATCH,
            size=pl.when(pl.lit(truth.has_pixels)).then(size),
            cx=(x + w / 2) / width,
            cy=(y + h / 2) / height,
            width=w / width,
            height=h / height,
            category_id="own_category" if by_number else pl.lit(truth.categories["id"]).gather(category),
            detection_row=pl.col("row").cast(pl.Int64),
            truth_id=pl.lit(truth.boxes["id"]).gather(pl.when(box != _NO_MATCH).then(box)),
            category_objects=objects,
            all_objects=pl.lit(truth.objects.sum(), pl.Int64),
        )
