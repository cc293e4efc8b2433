"""`python -m chainer_lite` describes the installation."""

from chainer_lite.runtime_info import print_runtime_info

if __name__ == "__main__":
    print_runtime_info()
