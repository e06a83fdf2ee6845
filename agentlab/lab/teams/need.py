"""How much an input needs the strong agent, learned from the words of the rows on which it gained."""

import math
import re
import zlib
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy

from agentlab.record.text import to_text

_FOLDS, _RIDGE = 10, 1.0
_MOST_ROWS, _MOST_WORDS, _MOST_CHARACTERS = 2000, 8000, 4000
# Where the words say nothing, this share of the gain's spread decides, so that the split still has its size.
_TIE_BREAK = 0.02
# Chinese, Japanese and Thai have no spaces, so each of their characters is a word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\W{_UNSPACED}]+|\S")


def _read(input: Any) -> tuple[list[str], int]:
    """Its words, and a number that is as good as random. Copies of an input have the same."""
    text = " ".join(to_text(input).casefold().split())
    words = _WORD.findall(text[:_MOST_CHARACTERS])
    # Digits and length tell a sum of large numbers, or a long task, from an easy one.
    marks = [f"<{len(word)} digits>" for word in words if word.isdigit()]
    length = f"<length {len(text).bit_length()}>"
    return list(dict.fromkeys([*words, *marks, length])), zlib.crc32(text.encode(errors="replace"))


class Need:
    """Ridge regressions of the gain on TF-IDF weights.

    An input's text puts it in one of ten folds, and it is judged by the regression that never saw that fold.
    So no row is routed by its own outcome, and the rows that it learned from fare like new ones.
    """

    def __init__(self, inputs: Sequence[Any], gains: Sequence[float]) -> None:
        rows = sorted(zip(map(_read, inputs), gains, strict=True), key=lambda row: row[0][1])[:_MOST_ROWS]
        counts = Counter(word for (words, _), _ in rows for word in words).most_common(_MOST_WORDS)
        self._columns = {word: column for column, (word, _) in enumerate(counts)}
        self._rarest = math.log(len(rows)) + 1
        self._rarity = numpy.array([self._rarest - math.log(count) for _, count in counts])
        features = numpy.zeros((len(rows), len(counts)), numpy.float32)
        for row, ((words, _), _) in enumerate(rows):
            columns, values = self._features(words)
            features[row, columns] = values
        gain = numpy.array([gain for _, gain in rows], float)
        folds = numpy.array([number % _FOLDS for (_, number), _ in rows])
        kernel = features @ features.T + _RIDGE * numpy.eye(len(rows))
        duals = numpy.zeros((_FOLDS, len(rows)), numpy.float32)
        for fold in range(_FOLDS):
            if (seen := folds != fold).any():
                duals[fold, seen] = numpy.linalg.solve(kernel[seen][:, seen], gain[seen] - gain[seen].mean())
        self._weights = duals @ features
        self._tie_break = _TIE_BREAK * (float(gain.std()) or 1.0)

    def _features(self, words: list[str]) -> tuple[list[int], Any]:
        columns = [self._columns[word] for word in words if word in self._columns]
        values = self._rarity[columns]
        return columns, values / math.sqrt(values @ values + (len(words) - len(columns)) * self._rarest**2)

    def __call__(self, input: Any) -> float:
        words, number = _read(input)
        columns, values = self._features(words)
        luck = number // _FOLDS % 1009 / 1009
        return float(self._weights[number % _FOLDS, columns] @ values) + self._tie_break * luck
