"""What compiled CPU kernels are made of. Importing any module here imports Numba."""

# It notes the state of this folder's files before Python reads any of the others.
from chainer_lite.kernels.cpu.native import fingerprints
