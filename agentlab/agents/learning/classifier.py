"""Scores for each label from the vectors of its examples, by kernel ridge regression."""

from collections.abc import Sequence
from typing import Any

import numpy

Array = Any

_SHARPNESS, _RIDGE = 3.0, 0.1
_REFUSED = 0.05  # the share of messages like the examples that falls below the threshold
_FEWEST_FOR_THRESHOLD = 10
_UNRELATED_REFUSED = 0.9  # with fewer examples: the share of unrelated texts that falls below it
_UNRELATED, _NEAR_COPY, _SAME_TEXT = 0.1, 0.9, 0.9999  # similarities of two texts
_CENTRES = 2000  # up to this many rows the regression is exact; above, its time grows with their number
_CHUNK = 2000
_SEARCHED_IN_FULL, _DIRECTIONS, _SHORT_LIST = 6000, 48, 500


def _kernel(similarity: Array) -> Array:
    return numpy.exp(_SHARPNESS * (similarity - 1))


class _Regression:
    """Fitted to the given `rows`, of which the first are the kernel's centres.

    `targets` has a column for each label. The threshold is for the first `columns` of them.
    """

    def __init__(
        self, vectors: Array, targets: Array, rows: Array, is_example: Array, columns: int, unrelated: Array
    ) -> None:
        self._centres = vectors[rows[:_CENTRES]]
        centres = self._centres.astype(float)
        chunks = [rows[start : start + _CHUNK] for start in range(0, len(rows), _CHUNK)]
        # The small diagonal keeps it solvable when two texts have one vector.
        normal = _RIDGE * (_kernel(centres @ centres.T) + 1e-4 * numpy.eye(len(centres)))
        moments = numpy.zeros((len(centres), targets.shape[1]))
        for chunk in chunks:
            near = _kernel(vectors[chunk] @ centres.T)
            normal += near.T @ near
            moments += near.T @ targets[chunk]
        root = numpy.linalg.inv(numpy.linalg.cholesky(normal))
        self._weights = root.T @ (root @ moments)
        weights = self._weights[:, :columns]

        # The scores that an example would get if it were left out have a closed form.
        best_left_out: list[float] = []
        for chunk in chunks:
            similarity, own = vectors[chunk] @ centres.T, targets[chunk, :columns]
            # With a near copy left in, an example is no test of how a new message fares.
            has_copy = ((similarity > _NEAR_COPY) & (similarity < _SAME_TEXT)).any(axis=1)
            telling = is_example[chunk] & own.any(axis=1) & ~has_copy
            near, own = _kernel(similarity[telling]), own[telling]
            leverage = numpy.square(near @ root.T).sum(axis=1, keepdims=True)
            best_left_out.extend((own - (own - near @ weights) / (1 - leverage)).max(axis=1))
        self.threshold = _threshold(best_left_out, float(_kernel(_UNRELATED) * weights.sum(axis=0).max()))
        if unrelated is not None and len(best_left_out) < _FEWEST_FOR_THRESHOLD:
            best = (_kernel(unrelated @ centres.T) @ weights).max(axis=1)
            self.threshold = max(self.threshold, float(numpy.quantile(best, _UNRELATED_REFUSED)))

    def scores(self, vector: Array) -> Array:
        return _kernel(self._centres @ vector) @ self._weights


def _threshold(best_left_out: Sequence[float], unrelated: float) -> float:
    """`unrelated` is the best score of a text that has nothing to do with any example."""
    if len(best_left_out) < _FEWEST_FOR_THRESHOLD:
        return unrelated
    # Examples that follow a few templates would set it so high that no real message passed.
    return float(numpy.clip(numpy.quantile(best_left_out, _REFUSED), unrelated, (unrelated + 1) / 2))


class _Neighbours:
    """Finds the nearest of the given `rows`. Many are first narrowed down along their main directions."""

    def __init__(self, vectors: Array, rows: Array) -> None:
        self._vectors, self._rows, self._directions = vectors[rows], rows, None
        if len(rows) > _SEARCHED_IN_FULL:
            self._directions = numpy.linalg.eigh(self._vectors.T @ self._vectors)[1][:, -_DIRECTIONS:].copy()
            self._projected = self._vectors @ self._directions
            self._half_squares = numpy.square(self._projected).sum(axis=1) / 2

    def of(self, vector: Array, count: int) -> list[tuple[int, float]]:
        among: Array = slice(None)
        if self._directions is not None:
            # By distance and not by angle, so that the vector itself is always on the short list.
            distance = self._half_squares - self._projected @ (vector @ self._directions)
            among = numpy.argpartition(distance, _SHORT_LIST)[:_SHORT_LIST]
        rows, similarity = self._rows[among], self._vectors[among] @ vector
        return [(int(rows[at]), float(similarity[at])) for at in numpy.argsort(-similarity)[:count]]


class Classifier:
    """`labels` numbers each vector's label, from 0 to `routes`, which stands for nobody.

    `ranks` numbers each label's examples from 1, in an order that is as good as random, and is 0 for
    a phrase of a description. `unrelated` are the vectors of texts about other things, if any are at hand.
    """

    def __init__(
        self,
        vectors: Array,
        labels: Sequence[int],
        ranks: Sequence[int],
        routes: int,
        unrelated: Array = None,
    ) -> None:
        rank = numpy.array(ranks)
        self._is_example = rank > 0
        self._neighbours = _Neighbours(vectors, numpy.flatnonzero(rank))
        self._phrases = vectors[~self._is_example]
        self._targets = numpy.eye(routes + 1, dtype=bool)[list(labels)]
        # Each label's first example, its phrases, and so on in turn, so that all labels are among the centres.
        order = numpy.argsort(numpy.where(self._is_example, rank, 1.5), kind="stable")

        def fit(most_each: int, columns: int = routes) -> _Regression:
            rows = order[rank[order] <= most_each]
            return _Regression(vectors, self._targets, rows, self._is_example, columns, unrelated)

        *own, for_nobody = self._targets[self._is_example].sum(axis=0)
        counts = numpy.maximum(own, 1)
        size = counts.max()
        self._main = fit(2 * size)
        self.threshold = self._main.threshold
        # Beside a label with many examples, one with few would never win. So a label of another size than
        # the largest route gets its score from a regression in which no label has more examples than it has.
        self._others = [([routes], fit(for_nobody, routes + 1))] if for_nobody > 2 * size else []
        while (smaller := counts <= size / 2).any():
            size = counts[smaller].max()
            self._others.append((numpy.flatnonzero(smaller & (counts > size / 2)).tolist(), fit(size)))

    def judge(self, vector: Array, nearest: int) -> tuple[list[float], list[tuple[int, float]]]:
        """Each label's score, and the row and the similarity of the examples that are nearest.

        There are none where the best label's description is nearer than them all, since they explain nothing.
        """
        scores = self._main.scores(vector)
        for alike, regression in self._others:
            scores[alike] = regression.scores(vector)[alike] * self.threshold / regression.threshold
        near = self._neighbours.of(vector, nearest)
        # An example goes where it was said to belong, whatever surrounds it.
        if near and near[0][1] > _SAME_TEXT:
            scores = self._targets[near[0][0]].astype(float)
        elif near:
            own = self._phrases[self._targets[~self._is_example, scores.argmax()]]
            if (own @ vector > near[0][1]).any():
                near = []
        return scores.tolist(), near
