"""Graph networks learn how many bonds join two atoms of one kind."""

import numpy as np
import pytest

pytestmark = [pytest.mark.ecosystem, pytest.mark.chainer]


def molecules(count, edge_types):
    rng = np.random.default_rng(count)
    for _ in range(count):
        atoms = rng.integers(6, 8, rng.integers(3, 7), np.int32)
        bonds = np.triu(rng.random((len(atoms), len(atoms))) < 0.5, 1).astype(np.float32)
        label = np.array([(bonds * (atoms == atoms[:, None])).sum() / 3], np.float32)
        bonds += bonds.T
        yield atoms, bonds[None] if edge_types else bonds + np.eye(len(atoms), dtype="f"), label


@pytest.mark.filterwarnings("ignore:A module chainer_chemistry.* RDKit")
@pytest.mark.parametrize("network", ["NFP", "GGNN"])
def test_a_graph_network_trains(network, tmp_path):
    import chainer
    from chainer.training import extensions
    from chainer_chemistry import models
    from chainer_chemistry.dataset.converters import concat_mols

    options = {"n_edge_types": 1} if network == "GGNN" else {}
    graph = getattr(models, network)(16, hidden_channels=16, n_update_layers=2, **options)
    model = models.Regressor(models.GraphConvPredictor(graph, models.MLP(1, 16)))
    train, test = (list(molecules(count, bool(options))) for count in (400, 100))
    updater = chainer.training.StandardUpdater(
        chainer.iterators.SerialIterator(train, 20),
        chainer.optimizers.Adam(0.01).setup(model),
        converter=concat_mols,
    )
    trainer = chainer.training.Trainer(updater, (30, "epoch"), str(tmp_path))
    held_out = chainer.iterators.SerialIterator(test, 20, repeat=False, shuffle=False)
    trainer.extend(extensions.Evaluator(held_out, model, converter=concat_mols))
    trainer.extend(extensions.LogReport())
    trainer.run()
    loss = trainer.get_extension("LogReport").log[-1]["validation/main/loss"]
    assert loss < np.var([label for _, _, label in test]) / 4

    model.save_pickle(str(tmp_path / "model"))
    loaded = models.Regressor.load_pickle(str(tmp_path / "model"))
    inputs = [example[:2] for example in test]
    predictions = [one.predict(inputs, converter=concat_mols) for one in (model, loaded)]
    np.testing.assert_array_equal(*predictions)
