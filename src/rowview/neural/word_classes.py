"""The classes of a class-factored softmax."""

from pathlib import Path
from typing import Any

import numpy as np

from rowview.compute.files import PathLike
from rowview.compute.kernels import Array
from rowview.errors import DataError
from rowview.neural.config import numbered_lines
from rowview.views.formats.text import error_at


def classes_by_count(counts: Array, classes: int) -> Array:
    """Each word's class. From the most frequent on, each class takes an equal share of Σ √count.

    A word opens at most one new class, so a few very frequent words get a class each.
    """
    order = np.argsort(-counts, kind="stable")
    roots = np.sqrt(counts[order])
    found, current = np.empty(len(counts), np.int64), 0
    for word, share in zip(order, np.minimum(np.cumsum(roots / roots.sum()), 1), strict=True):
        current += share > (current + 1) / classes
        found[word] = current
    return found


def read_word_classes(path: PathLike, class_starts: PathLike | None = None) -> dict[Any, int]:
    """The `word_classes` of a language model, from CNTK's files.

    Args:
        path: A vocabulary, with an id, a count, a word and a class on each line. Or a `word2cls`
            file, whose line w is the class of the token w, an integer.
        class_starts: A `cls2index` file, whose line c is the first id of class c. It says nothing
            new, so it is only checked.
    """
    classes: dict[Any, int] = {}
    ids: dict[int, int] = {}
    columns = 0
    for position, (line, text) in enumerate(numbered_lines(path)):
        cells = [cell.strip() for cell in text.split("\t")]
        columns = columns or (1 if len(cells) == 1 else 4)
        if len(cells) != columns:
            form = "one class" if columns == 1 else "an id, a count, a word and a class, with tabs"
            raise error_at(Path(path), line, f"expected {form}, not {text!r:.60}.")
        id = position if columns == 1 else _number(path, line, cells[0])
        word = id if columns == 1 else cells[2]
        if word in classes:
            raise error_at(Path(path), line, f"{word!r} is listed twice.")
        classes[word] = ids[id] = _number(path, line, cells[-1])
    if not classes:
        raise DataError(f"{path} lists no words.")
    if class_starts is not None:
        starts = {ids[id]: id for id in sorted(ids, reverse=True)}
        for number, (line, text) in enumerate(numbered_lines(class_starts)):
            if _number(class_starts, line, text) != starts.get(number):
                message = f"class {number} starts at {starts.get(number)} in {path}, not at {text}."
                raise error_at(Path(class_starts), line, message)
    return classes


def _number(path: PathLike, line: int, text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        raise error_at(Path(path), line, f"{text!r:.60} is not an id or a class.")
    return int(text)
