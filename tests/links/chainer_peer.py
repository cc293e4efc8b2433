"""Run by real Chainer's interpreter: calls the functions of running.py that stdin asks for."""

import json
import pickle
import sys
import warnings

import chainer

from tests.links import running
from tests.links.table import Case, collect

if __name__ == "__main__":
    assert chainer.__version__ == "7.8.1"
    warnings.simplefilter("ignore")
    cases = {case.id: case for case in collect(Case)}
    for function, case_id, argument in map(json.loads, sys.stdin):
        try:
            answer = getattr(running, function)(chainer, cases[case_id], argument)
        except Exception as error:
            answer = f"{type(error).__name__}: {error}"
        sys.stdout.buffer.write(pickle.dumps(answer))
        sys.stdout.flush()
