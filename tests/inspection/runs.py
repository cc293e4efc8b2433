"""A run whose every iteration is scripted, in this framework or in real Chainer."""


def scripted_trainer(ch, out, stop, step, *extensions):
    """Two iterations make an epoch. Iteration i, from 1, reports the dict `step(i)`, if any."""
    trainer = ch.testing.get_trainer_with_mock_updater((stop, "iteration"), 2, list(extensions))
    trainer.out, updater = str(out), trainer.updater
    updater.update_core = lambda: ch.report(step(updater.iteration + 1) or {})

    def serialize(serializer):
        updater.iteration = serializer("iteration", updater.iteration)

    updater.serialize = serialize
    return trainer


def observations_of(trainer):
    """Run, and return what was reported in each iteration."""
    seen = []
    trainer.extend(lambda trainer: seen.append(trainer.observation), name="observations")
    trainer.run()
    return seen
