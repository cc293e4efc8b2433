"""English text as word ids, for word2vec.py and language_model.py."""

import collections
import pathlib
import re
import shutil
import subprocess
import sys

import numpy as np


def read_text(path=None):
    """The text of a UTF-8 file, or else the King James Bible from Debian's package bible-kjv."""
    if path is not None:
        return pathlib.Path(path).read_text(encoding="utf-8-sig")
    if shutil.which("bible") is None:
        sys.exit("Install Debian's package bible-kjv, or give a file of your own with --text.")
    verses = subprocess.check_output(["bible", "-f", "gen1:1-rev22:21"], text=True)
    return re.sub(r"(?m)^\S+", "", verses)  # each line starts with its reference


def as_ids(text, min_count):
    """Return the text as ids, and the vocabulary, from the commonest word to the rarest."""
    words = re.findall(r"[^\W\d_]+|[.,;:?]", text.lower())
    counts = collections.Counter(words)
    words = [word if counts[word] >= min_count else "<rare>" for word in words]
    vocabulary = [word for word, _ in collections.Counter(words).most_common()]
    ids = {word: position for position, word in enumerate(vocabulary)}
    return np.array([ids[word] for word in words], np.int32), vocabulary
