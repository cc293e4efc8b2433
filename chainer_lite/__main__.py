"""`python -m chainer_lite` describes the installation, and can fill the kernel cache."""

import argparse
import sys

from chainer_lite.runtime_info import print_runtime_info


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m chainer_lite", description="Describe the installation."
    )
    parser.add_argument(
        "--warm-up",
        nargs="*",
        choices=["float32", "float64", "float16", "bfloat16"],
        metavar="DTYPE",
        help="compile the usual CPU kernels into their cache instead, by default for float32",
    )
    dtypes = parser.parse_args().warm_up
    if dtypes is None:
        print_runtime_info()
        return
    from chainer_lite.warm_up import CannotWarmUp, warm_up

    try:
        print(f"The kernels are in {warm_up(dtypes or ['float32'])}.")
    except CannotWarmUp as error:
        sys.exit(f"chainer_lite: {error}")


if __name__ == "__main__":
    main()
