"""Run by real Chainer's interpreter: answers each sample id on stdin with that row's results."""

import pickle
import sys
import warnings

import chainer

from tests.ops.running import results_to_compare
from tests.ops.table import Sample, collect


def serve(requests, answers):
    samples = {sample.id: sample for sample in collect(Sample)}
    for line in requests:
        try:
            answer = results_to_compare(chainer, samples[line.rstrip("\n")])
        except Exception as error:
            answer = f"{type(error).__name__}: {error}"
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    assert chainer.__version__ == "7.8.1"
    warnings.simplefilter("ignore")
    serve(sys.stdin, sys.stdout.buffer)
