"""Runs in gensim's own environment. Each line of stdin names a JSON file, whose request it replaces by the answer."""

import json
import sys
from pathlib import Path

import numpy as np
from gensim.models import KeyedVectors
from gensim.test import utils


def subject(source):
    if source is None:
        return utils
    if "fname" in source:
        return KeyedVectors.load_word2vec_format(**source)
    vectors = KeyedVectors(len(source["vectors"][0]))
    vectors.add_vectors(source["words"], np.array(source["vectors"]))
    return vectors


for line in sys.stdin:
    path = Path(line.strip())
    request = json.loads(path.read_text())
    member = getattr(subject(request["source"]), request["name"])
    answers = [member(*args, **options) if callable(member) else member for args, options in request["calls"]]
    path.write_text(json.dumps(answers, default=lambda array: array.tolist()))
    print("answered", flush=True)
