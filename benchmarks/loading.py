"""Loading a published language model and saving it, against `transformers`.

Each side runs in a new process. Its clock starts after the imports, and stops once it has the
tokenizer and has read every weight, so a file that is only mapped is paid for too.
"""

import argparse
import json
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

import numpy as np
import turns

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXAMPLES = pathlib.Path(__file__).parents[1] / "examples"
DTYPES = ("float32", "bfloat16")


class Run(NamedTuple):
    seconds: float
    mebibytes: float  # the peak of the process
    saving_mebibytes: float  # how far saving raised the memory above the loaded model's
    checksum: int  # of the weights


def _ours():
    sys.path.append(str(EXAMPLES))
    import ml_dtypes  # noqa: F401
    import safetensors  # noqa: F401
    import smollm

    from chainer_lite import serializers

    def weights(model):
        return [param.array for param in dict.fromkeys(model.params())]

    def save(model, folder):
        serializers.save_safetensors(pathlib.Path(folder, "model.safetensors"), model)

    return smollm.load, weights, save


def _transformers():
    import tokenizers
    import torch
    from transformers import LlamaForCausalLM, logging

    logging.disable_progress_bar()

    def load(folder, dtype):
        model = LlamaForCausalLM.from_pretrained(folder, dtype=getattr(torch, dtype))
        return model, tokenizers.Tokenizer.from_file(str(pathlib.Path(folder, "tokenizer.json")))

    def weights(model):
        return [param.detach().view(torch.uint8).numpy() for param in model.parameters()]

    return load, weights, LlamaForCausalLM.save_pretrained


SIDES = {"chainer_lite": _ours, "transformers": _transformers}


def _measure(side, folder, dtype):
    load, weights, save = SIDES[side]()
    start = time.perf_counter()
    model, _tokenizer = load(folder, dtype)
    checksum = sum(int(x.reshape(-1).view(np.uint32).sum(dtype=np.uint32)) for x in weights(model))
    seconds, peak = time.perf_counter() - start, turns.peak_mebibytes()
    pathlib.Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here
    before_saving = turns.peak_mebibytes()
    with tempfile.TemporaryDirectory() as out:
        save(model, out)
    return Run(seconds, peak, turns.peak_mebibytes() - before_saving, checksum % 2**32)


def measure(side, folder, dtype, python=sys.executable):
    command = [python, __file__, "--side", side, "--model", str(folder), "--dtypes", dtype]
    return Run(*json.loads(subprocess.check_output(command)))


def download(name):
    """The folder of a model on the hub, so that no request is timed."""
    import huggingface_hub

    for filename in ("config.json", "tokenizer.json", "model.safetensors"):
        path = huggingface_hub.hf_hub_download(name, filename)
    return pathlib.Path(path).parent


TITLES = (
    *("Weights", "`transformers`, s", "Its peak, MiB", "Time", "Peak memory"),
    *("Saving adds, MiB", "In `transformers`, MiB"),
)


def compare(dtype, model=MODEL, count=turns.TURNS, peer_python=sys.executable):
    """A row under TITLES: the medians of `count` turns, after one that fills the disk's cache."""
    folder = model if pathlib.Path(model).is_dir() else download(model)
    pairs = [
        (
            measure("chainer_lite", folder, dtype),
            measure("transformers", folder, dtype, peer_python),
        )
        for _ in range(count + 1)
    ]
    if any(ours.checksum != peer.checksum for ours, peer in pairs):
        sys.exit(f"The two sides loaded different {dtype} weights.")
    rows = [
        (
            *(peer.seconds, peer.mebibytes),
            *(ours.seconds / peer.seconds, ours.mebibytes / peer.mebibytes),
            *(ours.saving_mebibytes, peer.saving_mebibytes),
        )
        for ours, peer in pairs[1:]
    ]
    return dtype, *map(statistics.median, zip(*rows, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL, help="on the hub, or a folder")
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=DTYPES)
    parser.add_argument("--turns", type=int, default=turns.TURNS, help="of each side")
    parser.add_argument("--side", choices=SIDES, help="run only this one, on a folder, as JSON")
    args = parser.parse_args()
    for dtype in args.dtypes:
        if args.side:
            print(json.dumps(_measure(args.side, args.model, dtype)))
        else:
            _, *figures = compare(dtype, args.model, args.turns)
            print(dtype, *map("  {}: {:.2f}".format, TITLES[1:], figures), sep="\n")


if __name__ == "__main__":
    main()
