"""Agents learn to cross a corridor, where each place has its own action that leads on."""

import numpy as np
import pytest

pytestmark = [
    pytest.mark.ecosystem,
    pytest.mark.chainer,
    pytest.mark.filterwarnings("ignore:Conversion of an array with ndim > 0 to a scalar"),
]

ONWARD = (1, 0, 0, 1, 0)
LENGTH, MAX_STEPS = len(ONWARD) + 1, 30


def episode(act):
    """Walk from the left end. Return the last observation, the last reward and the steps taken."""
    place, reward, steps = 0, 0.0, 0
    while place < LENGTH - 1 and steps < MAX_STEPS:
        action = act(np.eye(LENGTH, dtype=np.float32)[place], reward)
        place = max(place + (1 if action == ONWARD[place] else -1), 0)
        reward = 1.0 if place == LENGTH - 1 else -0.01
        steps += 1
    return np.eye(LENGTH, dtype=np.float32)[place], reward, steps


def assert_learns(make_agent, episodes, folder):
    import chainerrl

    chainerrl.misc.set_random_seed(0)
    agent = make_agent()
    for _ in range(episodes):
        observation, reward, _ = episode(agent.act_and_train)
        agent.stop_episode_and_train(observation, reward, done=reward == 1)
    agent.save(str(folder))
    loaded = make_agent()

    def steps():
        return episode(lambda observation, _: loaded.act(observation))[2]

    assert steps() == MAX_STEPS
    loaded.load(str(folder))
    assert steps() == LENGTH - 1


def test_dqn(tmp_path):
    import chainer
    import chainerrl

    def make_agent():
        q = chainerrl.q_functions.FCStateQFunctionWithDiscreteAction(LENGTH, 2, 16, 1)
        return chainerrl.agents.DQN(
            q,
            chainer.optimizers.Adam(0.01).setup(q),
            chainerrl.replay_buffer.ReplayBuffer(1000),
            gamma=0.8,
            explorer=chainerrl.explorers.ConstantEpsilonGreedy(0.5, lambda: np.random.randint(2)),
            replay_start_size=50,
            target_update_interval=20,
        )

    assert_learns(make_agent, 60, tmp_path)


def test_ppo(tmp_path):
    import chainer
    import chainerrl

    def make_agent():
        model = chainerrl.agents.a3c.A3CSeparateModel(
            chainerrl.policies.FCSoftmaxPolicy(LENGTH, 2, n_hidden_layers=1, n_hidden_channels=16),
            chainerrl.v_functions.FCVFunction(LENGTH, n_hidden_layers=1, n_hidden_channels=16),
        )
        optimizer = chainer.optimizers.Adam(0.01).setup(model)
        optimizer.add_hook(chainer.optimizer.GradientClipping(1))
        return chainerrl.agents.PPO(
            model,
            optimizer,
            gamma=0.8,
            update_interval=64,
            minibatch_size=32,
            epochs=4,
            act_deterministically=True,
        )

    assert_learns(make_agent, 100, tmp_path)
