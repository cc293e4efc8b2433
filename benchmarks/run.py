"""Run the CPU benchmarks, and print the tables of docs/performance.md."""

import argparse
import pathlib
import statistics
import sys

import derivatives
import generation
import layers
import loading
import lora
import scaling
import startup
import turns
from architectures import MODELS
from workloads import WORKLOADS

ONE_THREAD = {"OMP_NUM_THREADS": "1"}
EAGER, COMPILED, FOLDED = "chainer_lite", "chainer_lite+compile", "chainer_lite+fold"
PEERS = ("torch", "jax", "onnxruntime", "chainer")
AGAINST_JAX = ("mlp_small", "penalty", "mlp", "lstm")


def print_row(*cells):
    texts = [f"{cell:.2f}" if isinstance(cell, float) else cell for cell in cells]
    print("|", " | ".join(texts), "|", flush=True)


def print_head(*titles):
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))


def compare(args, module, sides, environment=None, rtol=2e-3, **options):
    """The result of each side. All must agree with the last one, which the ratios are against."""
    contestants = [
        turns.Contestant(
            module,
            {"side": side, **options},
            vars(args)[side] if side in PEERS else sys.executable,
            environment,
        )
        for side in sides
    ]
    results = turns.compare(contestants, args.turns, rtol)
    for side, result in zip(sides, results, strict=True):
        if not result.agrees:
            sys.exit(f"The results of {side} differ from {sides[-1]}'s: {options}")
    return results


def fill_kernel_cache(module, name):
    turns.compare([turns.Contestant(module, {"side": COMPILED, "name": name})], turns=1)


def training(args):
    print_head("Workload", "PyTorch, ms", "Time", "Peak memory")
    ratios = {}
    for name in WORKLOADS:
        ours, peer = compare(args, "training_step", (EAGER, "torch"), name=name)
        ratios[name] = ours.ratio
        print_row(f"`{name}`", peer.milliseconds, ours.ratio, ours.mebibytes / peer.mebibytes)
    print_row("Geometric mean", "", statistics.geometric_mean(ratios.values()), "")
    return ratios


def compiled(args):
    print_head("Workload", "Peer", "Its time, ms", "Time", "Warm-up, s")
    for name in WORKLOADS:
        if name != "tree":  # its shape changes at each step
            peer = "jax" if name in AGAINST_JAX else "torch"
            fill_kernel_cache("training_step", name)
            ours, theirs = compare(args, "training_step", (COMPILED, peer), name=name)
            title = "JAX" if peer == "jax" else "PyTorch"
            print_row(f"`{name}`", title, theirs.milliseconds, ours.ratio, ours.warm_up_seconds)


def print_geometric_means(rows, blanks_before, blanks_after):
    means = map(statistics.geometric_mean, zip(*rows, strict=True))
    print_row("Geometric mean", *[""] * blanks_before, *means, *[""] * blanks_after)


def model_training(args):
    print_head("Model", "PyTorch, ms", "Eager", "Compiled", "Peak, eager", "Peak, compiled")
    rows, sides = [], (EAGER, COMPILED, "torch")
    for name in args.models:
        *ours, torch = compare(args, "full_size", sides, rtol=5e-3, name=name, trains=True)
        rows.append([result.ratio for result in ours])
        peaks = [result.mebibytes / torch.mebibytes for result in ours]
        print_row(f"`{name}`", torch.milliseconds, *rows[-1], *peaks)
    print_geometric_means(rows, 1, 2)


def model_inference(args):
    peers = "PyTorch, ms", "ONNX Runtime, ms"
    times = "Eager / PyTorch", "Compiled / ONNX Runtime", "Folded / ONNX Runtime"
    print_head("Model", *peers, *times, "Peak, eager", "Peak, compiled", "Peak, folded")
    rows, sides = [], (EAGER, COMPILED, FOLDED, "torch", "onnxruntime")
    for name in args.models:
        *ours, torch, onnx = compare(args, "full_size", sides, name=name, trains=False)
        rows.append([ours[0].relative_to(torch), ours[1].ratio, ours[2].ratio])
        peaks = [result.mebibytes / torch.mebibytes for result in ours]
        print_row(f"`{name}`", torch.milliseconds, onnx.milliseconds, *rows[-1], *peaks)
    print_geometric_means(rows, 2, 3)


def bfloat16(args):
    print_head("Model", "PyTorch, ms", "Compiled", "Peak memory")
    options = {"name": "decoder", "trains": False, "dtype": "bfloat16"}
    ours, torch = compare(args, "full_size", (COMPILED, "torch"), rtol=0.05, **options)
    print_row("`decoder`", torch.milliseconds, ours.ratio, ours.mebibytes / torch.mebibytes)


def tokens(args):
    print_head("Weights", "Prompt", "`transformers`, tokens/s", "Eager", "Compiled")
    folder, sides = str(loading.download(loading.MODEL)), (EAGER, COMPILED, "torch")
    for dtype, prompt in generation.CASES:
        options = {"folder": folder, "dtype": dtype, "prompt": prompt}
        *ours, peer = compare(args, "generation", sides, rtol=1e-4, **options)
        print_row(dtype, f"{prompt:,}", 1e3 / peer.milliseconds, *[1 / x.ratio for x in ours])


def adapters(args):
    print_head("Tokens", "`peft`, ms", "Eager", "Compiled", "Peak, eager", "Peak, compiled")
    for batch, length in lora.SIZES:
        sides = EAGER, COMPILED, "torch"
        *ours, peer = compare(args, "lora", sides, rtol=1e-4, batch=batch, length=length)
        peaks = [result.mebibytes / peer.mebibytes for result in ours]
        print_row(f"{batch} x {length:,}", peer.milliseconds, *[x.ratio for x in ours], *peaks)


def loads(args):
    print_head(*loading.TITLES)
    for dtype in loading.DTYPES:
        print_row(*loading.compare(dtype, count=args.turns, peer_python=args.torch))


def derivative_jobs(args):
    print_head("Job", "JAX, ms", "Eager", "Compiled", "Warm-up, s")
    sides = EAGER, COMPILED, "jax"
    for name in derivatives.JOBS:
        fill_kernel_cache("derivatives", name)
        eager, ours, jax = compare(args, "derivatives", sides, rtol=1e-8, name=name)
        print_row(f"`{name}`", jax.milliseconds, eager.ratio, ours.ratio, ours.warm_up_seconds)


def serving(args):
    print_head("Load", "Busy cores", "Busy cores with one thread", "Ratio")
    contestants = [turns.Contestant("serving", {}, environment=e) for e in (None, ONE_THREAD)]
    threaded, alone = turns.compare(contestants, args.turns)
    print_row("A request every 2 ms", threaded.cores, alone.cores, threaded.cores / alone.cores)


def conditions(args):
    def ratio(name, environment=None, **options):
        ours, _ = compare(
            args, "training_step", (EAGER, "torch"), environment, name=name, **options
        )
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
        ours, peer = compare(args, "layers", (EAGER, "torch"), name=name)
        ratios[name] = ours.ratio
        print_row(name, peer.milliseconds, ours.ratio)
    return ratios


def numpy_alone(args):
    print_head("Workload", "Chainer, ms", "Time")
    for name in WORKLOADS:
        environment = {"CHAINER_USE_NUMBA": "never"}
        ours, peer = compare(args, "training_step", (EAGER, "chainer"), environment, name=name)
        print_row(f"`{name}`", peer.milliseconds, ours.ratio)


def vocabulary(args):
    print_head("Step", "Relative to", "Time")
    for pair in (
        [("word2vec", 200_000), ("word2vec", 20_000)],
        [("adaptive softmax", 50_000), ("full softmax", 50_000)],
    ):
        contestants = [turns.Contestant("vocabulary", {"model": m, "words": n}) for m, n in pair]
        ratio = turns.compare(contestants, args.turns)[0].ratio
        print_row(*[f"{m}, {n:,} words" for m, n in pair], ratio)


def growth(_):
    print_head("Job", *[f"{size:,}, ms" for size in scaling.SIZES], "Growth")
    for name in scaling.JOBS:
        small, large = scaling.milliseconds(name)
        print_row(name, small, large, large / small)


def ranks(args):
    print_head("Workload", "One rank, ms", "Two ranks, ms", "Throughput")
    mpiexec = str(pathlib.Path(sys.executable).with_name("mpiexec"))
    for name in ("resnet", "gpt", "mlp"):
        two, one = turns.compare(
            [
                turns.Contestant("ranks", {"name": name}, sys.executable, ONE_THREAD, launcher)
                for launcher in ((mpiexec, "-n", "2"), ())
            ],
            args.turns,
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
    "models": model_training,
    "inference": model_inference,
    "bfloat16": bfloat16,
    "generation": tokens,
    "lora": adapters,
    "loading": loads,
    "derivatives": derivative_jobs,
    "serving": serving,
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
    parser.add_argument("--onnxruntime", default=sys.executable, help="one with it and PyTorch")
    parser.add_argument("--chainer", help="an interpreter with Chainer 7.8.1, for the suite numpy")
    parser.add_argument("--chart", help="an SVG file for the suites training and layers")
    parser.add_argument("--turns", type=int, default=turns.TURNS, help="of each side")
    parser.add_argument(
        "--models",
        nargs="+",
        choices=MODELS,
        default=list(MODELS),
        help="for the suites models and inference",
    )
    args = parser.parse_args()
    if args.turns < 1:
        parser.error("--turns must be at least 1")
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
