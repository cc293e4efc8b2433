"""A training step on each rank of an MPI job, with a batch of its own.

The job is one contestant. Only rank 0 takes turns, and it tells the others of each step.
"""

import atexit
import sys

import training_step

from chainer_lite import distributed


def build(name):
    comm = distributed.create_communicator()
    step, check = training_step.build("chainer_lite", name, comm=comm)
    if comm.rank == 0:
        atexit.register(comm.bcast_obj, None)
        return lambda i: step(comm.bcast_obj(i)), check
    while (i := comm.bcast_obj(None)) is not None:
        step(i + comm.rank)
    sys.exit()
