"""Run the CPU benchmarks, and print the tables of docs/performance.md."""

import argparse
import pathlib
import statistics
import sys

import layers
import scaling
import startup
import turns
from workloads import WORKLOADS

ONE_THREAD = {"OMP_NUM_THREADS": "1"}
COMPILED = "chainer_lite+compile"
AGAINST_JAX = ("mlp_small", "penalty", "mlp", "lstm")


def print_row(*cells):
    texts = [f"{cell:.2f}" if isinstance(cell, float) else cell for cell in cells]
    print("|", " | ".join(texts), "|", flush=True)


def print_head(*titles):
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))


def against(peer, python, module, environment=None, ours="chainer_lite", **options):
    """Our result and the peer's."""
    results = turns.compare(
        [
            turns.Contestant(module, {"side": side, **options}, interpreter, environment)
            for side, interpreter in ((ours, sys.executable), (peer, python))
        ]
    )
    if not results[0].agrees:
        sys.exit(f"The results differ from {peer}'s: {options}")
    return results


def training(args):
    print_head("Workload", "PyTorch, ms", "Time", "Peak memory")
    ratios = {}
    for name in WORKLOADS:
        ours, peer = against("torch", args.torch, "training_step", name=name)
        ratios[name] = ours.ratio
        print_row(f"`{name}`", peer.milliseconds, ours.ratio, ours.mebibytes / peer.mebibytes)
    print_row("Geometric mean", "", statistics.geometric_mean(ratios.values()), "")
    return ratios


def compiled(args):
    print_head("Workload", "Peer", "Its time, ms", "Time", "Warm-up, s")
    for name in WORKLOADS:
        if name != "tree":  # its shape changes at each step
            peer = "jax" if name in AGAINST_JAX else "torch"
            turns.compare([turns.Contestant("training_step", {"side": COMPILED, "name": name})], 1)
            # That has filled the kernel cache.
            ours, theirs = against(
                peer, vars(args)[peer], "training_step", None, COMPILED, name=name
            )
            title = "JAX" if peer == "jax" else "PyTorch"
            print_row(f"`{name}`", title, theirs.milliseconds, ours.ratio, ours.warm_up_seconds)


def conditions(args):
    def ratio(name, environment=None, **options):
        ours, _ = against("torch", args.torch, "training_step", environment, name=name, **options)
        return ours.ratio

    print_head("Workload", "Ten times the batch", "float64", "One thread", "Inference, batch 1")
    for name in WORKLOADS:
        is_model = name not in ("ops", "penalty")
        ratios = ratio(name, scale=10), ratio(name, dtype="float64"), ratio(name, ONE_THREAD)
        print_row(f"`{name}`", *ratios, ratio(name, inference=True) if is_model else "")


def single_layers(args):
    print_head("Layer", "PyTorch, ms", "Time")
    ratios = {}
    for name in layers.LAYERS:
        ours, peer = against("torch", args.torch, "layers", name=name)
        ratios[name] = ours.ratio
        print_row(name, peer.milliseconds, ours.ratio)
    return ratios


def numpy_alone(args):
    print_head("Workload", "Chainer, ms", "Time")
    for name in WORKLOADS:
        environment = {"CHAINER_USE_NUMBA": "never"}
        ours, peer = against("chainer", args.chainer, "training_step", environment, name=name)
        print_row(f"`{name}`", peer.milliseconds, ours.ratio)


def vocabulary(_):
    print_head("Step", "Relative to", "Time")
    for pair in (
        [("word2vec", 200_000), ("word2vec", 20_000)],
        [("adaptive softmax", 50_000), ("full softmax", 50_000)],
    ):
        contestants = [turns.Contestant("vocabulary", {"model": m, "words": n}) for m, n in pair]
        print_row(*[f"{m}, {n:,} words" for m, n in pair], turns.compare(contestants)[0].ratio)


def growth(_):
    print_head("Job", *[f"{size:,}, ms" for size in scaling.SIZES], "Growth")
    for name in scaling.JOBS:
        small, large = scaling.milliseconds(name)
        print_row(name, small, large, large / small)


def ranks(_):
    print_head("Workload", "One rank, ms", "Two ranks, ms", "Throughput")
    mpiexec = str(pathlib.Path(sys.executable).with_name("mpiexec"))
    for name in ("resnet", "gpt", "mlp"):
        two, one = turns.compare(
            [
                turns.Contestant("ranks", {"name": name}, sys.executable, ONE_THREAD, launcher)
                for launcher in ((mpiexec, "-n", "2"), ())
            ]
        )
        print_row(f"`{name}`", one.milliseconds, two.milliseconds, 2 / two.ratio)


def start(_):
    print_head("Start", "Time")
    statements = ["import chainer_lite", "import chainer_lite.functions, chainer_lite.links"]
    for statement, ratio in zip(statements, startup.import_ratios(statements), strict=True):
        print_row(f"`{statement}`", f"{ratio:.2f} of `import numpy`")
    for cache, seconds in zip(
        ("an empty", "a full"), startup.warm_up_seconds("resnet"), strict=True
    ):
        print_row(f"Warm-up of `resnet` with {cache} kernel cache", f"{seconds:.1f} s")


SUITES = {
    "training": training,
    "compiled": compiled,
    "conditions": conditions,
    "layers": single_layers,
    "numpy": numpy_alone,
    "vocabulary": vocabulary,
    "growth": growth,
    "ranks": ranks,
    "start": start,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=", ".join(SUITES))
    parser.add_argument("--torch", default=sys.executable, help="an interpreter with PyTorch")
    parser.add_argument("--jax", default=sys.executable, help="an interpreter with JAX")
    parser.add_argument("--chainer", help="an interpreter with Chainer 7.8.1, for the suite numpy")
    parser.add_argument("--chart", help="an SVG file for the suites training and layers")
    args = parser.parse_args()
    suites = args.suites or list(SUITES)
    if unknown := set(suites) - set(SUITES):
        parser.error(f"there is no suite {unknown.pop()!r}")
    if "numpy" in suites and not args.chainer:
        parser.error("the suite numpy needs --chainer")
    if args.chart and not {"training", "layers"} & set(suites):
        parser.error("--chart needs the suite training or layers")

    charted = {}
    for suite in suites:
        charted |= SUITES[suite](args) or {}
    if args.chart:
        import chart

        chart.draw(charted, args.chart)


if __name__ == "__main__":
    main()
