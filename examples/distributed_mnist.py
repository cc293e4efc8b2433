"""Train the CNN of mnist.py on several processes. If it is interrupted, run it again to resume.

mpiexec -n 2 python examples/distributed_mnist.py         # on the CPU
mpiexec -n 4 python examples/distributed_mnist.py --gpu   # with a GPU for each rank

It needs the extra `mpi`.
"""

import argparse
import pathlib

import numpy as np
from mnist import CNN

import chainer_lite.links as L
from chainer_lite import datasets, distributed, iterators, optimizers, serializers, training
from chainer_lite.training import extensions


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=50, help="of each rank")
    parser.add_argument("--out", default="result/distributed_mnist")
    args = parser.parse_args(argv)

    comm = distributed.create_communicator()
    device = comm.intra_rank if args.gpu else -1
    np.random.seed(comm.rank)  # a resumed job must get the same shards

    train, test = datasets.get_fashion_mnist(ndim=3) if comm.rank == 0 else (None, None)
    train = distributed.scatter_dataset(train, comm, shuffle=True)
    test = distributed.scatter_dataset(test, comm)
    train_batches = iterators.SerialIterator(train, args.batch_size)
    test_batches = iterators.SerialIterator(test, args.batch_size, repeat=False, shuffle=False)
    model = distributed.links.create_mnbn_model(L.Classifier(CNN()), comm)
    optimizer = distributed.create_multi_node_optimizer(optimizers.Adam(), comm).setup(model)

    updater = training.StandardUpdater(train_batches, optimizer, device=device)
    trainer = training.Trainer(updater, (args.epochs, "epoch"), args.out)
    evaluator = extensions.Evaluator(test_batches, model, device=device)
    trainer.extend(distributed.create_multi_node_evaluator(evaluator, comm))
    trainer.extend(extensions.ExponentialShift("alpha", 0.5), trigger=(1, "epoch"))
    if comm.rank == 0:
        trainer.extend(extensions.LogReport())
        columns = ["epoch", "main/loss", "validation/main/accuracy", "elapsed_time"]
        trainer.extend(extensions.PrintReport(columns))
    checkpointer = distributed.create_multi_node_checkpointer("mnist", comm)
    trainer.extend(checkpointer, trigger=(200, "iteration"))
    checkpointer.maybe_load(trainer)
    trainer.run()
    if comm.rank == 0:
        serializers.save_npz(pathlib.Path(args.out, "model.npz"), model)
    return trainer


if __name__ == "__main__":
    main()
