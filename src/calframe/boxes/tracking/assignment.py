"""Optimal one-to-one assignment among candidate pairs.

A *scene* is a set of pairs that is solved on its own, such as a frame.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

_Indices = NDArray[np.uint32]
_CONTINUITY_BONUS = 1000
"""TrackEval's bonus for keeping the previous frame's pair, larger than any sum of IoUs."""


def assign_pairs(pairs: pl.DataFrame, scene: str, left: str, right: str, gain: str) -> pl.DataFrame:
    """The Hungarian method: in each scene, the pairs with the greatest total gain that use no left or right twice."""
    pairs = pairs.sort(scene, left, right)
    gains, chosen = pairs[gain].cast(pl.Float64).to_numpy(), np.zeros(pairs.height, bool)
    for span, rows, columns in _split_scenes(pairs, scene, left, right):
        chosen[span] = _solve(rows, columns, gains[span])
    return pairs.filter(chosen)


def assign_sparse_pairs(pairs: pl.DataFrame, left: str, right: str, gain: str) -> pl.DataFrame:
    """The same for one large scene, in memory that grows only with the pairs.

    Among equally good answers it may give another.
    """
    if pairs.is_empty():
        return pairs
    pairs = pairs.sort(left, right)
    rows, columns = (pairs[side].rank("dense").to_numpy().astype(np.int32) - 1 for side in (left, right))
    height, width = int(rows.max()) + 1, int(columns.max()) + 1
    # Every row must be matched, so each has a column of its own that stands for no match.
    own = np.arange(height, dtype=np.int32)
    gains = np.r_[pairs[gain].to_numpy() + 1.0, np.ones(height)]
    graph = csr_array((gains, (np.r_[rows, own], np.r_[columns, width + own])))
    _, partners = min_weight_full_bipartite_matching(graph, maximize=True)
    return pairs.filter(partners[rows] == columns)


def assign_frame_by_frame(pairs: pl.DataFrame) -> pl.DataFrame:
    """CLEAR's matching: by IoU in each frame, but first keeping the pairs of the frame before.

    `step` numbers the frames, consecutively within a sequence. Each needs the one before, so this is a loop.
    """
    pairs = pairs.sort("step", "identity", "track")
    step, identity, track, iou = (pairs[name].to_numpy() for name in ("step", "identity", "track", "iou"))
    partner, last_step = np.full((2, identity.max(initial=0) + 1), -2)
    chosen = np.zeros(pairs.height, bool)
    for span, rows, columns in _split_scenes(pairs, "step", "identity", "track"):
        identities, this_step = identity[span], int(step[span.start])
        continues = (partner[identities] == track[span]) & (last_step[identities] == this_step - 1)
        chosen[span] = taken = _solve(rows, columns, iou[span] + _CONTINUITY_BONUS * continues)
        partner[identities[taken]], last_step[identities[taken]] = track[span][taken], this_step
    return pairs.filter(chosen)


def _split_scenes(pairs: pl.DataFrame, scene: str, left: str, right: str) -> Iterator[tuple[slice, _Indices, _Indices]]:
    """Each scene's span in the sorted pairs, and its pairs' rows and columns in a small matrix."""
    rows, columns = (side.to_numpy() for side in pairs.select(pl.col(left, right).rank("dense").over(scene) - 1))
    starts = pairs[scene].is_first_distinct().arg_true().to_list()
    for start, end in pairwise([*starts, pairs.height]):
        yield slice(start, end), rows[start:end], columns[start:end]


def _solve(rows: _Indices, columns: _Indices, gains: NDArray[np.float64]) -> NDArray[np.bool_]:
    matrix = np.zeros((rows.max() + 1, columns.max() + 1))
    matrix[rows, columns] = gains
    assigned = np.zeros(matrix.shape, bool)
    assigned[linear_sum_assignment(matrix, maximize=True)] = True
    return assigned[rows, columns]
