"""The workloads as a JAX user would write them: pure functions, with loops as `scan`, under `jit`.

Only those are here that `compile` is compared with JAX on.
"""

import functools

import jax
import jax.numpy as jnp
import workloads
from jax import nn


def _dense(p, key, x):
    return x @ p[key + ".W"].T + p[key + ".b"]


def _criterion(scores, labels):
    return -jnp.take_along_axis(nn.log_softmax(scores), labels[:, None], 1).mean()


def _mlp(p, d):
    h = nn.relu(_dense(p, "l1", nn.relu(_dense(p, "l0", d["x"]))))
    return _criterion(_dense(p, "l2", h), d["t"])


def _penalty(p, d):
    def total(h):
        for key in ("l0", "l1", "l2"):
            h = jnp.tanh(_dense(p, key, h))
        return _dense(p, "l3", h).sum()

    return jnp.square(jax.grad(total)(d["x"]) - 1).mean()


def _lstm(p, d):
    def advance(state, words):
        (c, h), (word, following) = state, words
        gates = _dense(p, "up", p["embed"][word]) + _dense(p, "lateral", h)
        a, i, f, o = jnp.moveaxis(gates.reshape(len(h), -1, 4), 2, 0)
        c = jnp.tanh(a) * nn.sigmoid(i) + nn.sigmoid(f) * c
        h = nn.sigmoid(o) * jnp.tanh(c)
        return (c, h), _criterion(_dense(p, "out", h), following)

    ids = d["ids"]
    start = jnp.zeros((ids.shape[1], 200))
    return jax.lax.scan(advance, (start, start), (ids[:-1], ids[1:]))[1].mean()


LOSSES = {"mlp_small": _mlp, "penalty": _penalty, "mlp": _mlp, "lstm": _lstm}


def _sgd(rate, t, gradient, w):
    return (w - rate * gradient,)


def _adam(rate, t, gradient, w, m, v):
    m, v = m + 0.1 * (gradient - m), v + 0.001 * (gradient * gradient - v)
    return w - rate * jnp.sqrt(1 - 0.999**t) / (1 - 0.9**t) * m / (jnp.sqrt(v) + 1e-8), m, v


def build(_module, name, arrays, batches, optimizer_name, _device):
    """Like `side_chainer.build`, for training on the CPU."""
    rule, moments = {"sgd": (_sgd, 0), "adam": (_adam, 2)}[optimizer_name]
    rate, batches = workloads.LEARNING_RATE[optimizer_name], jax.device_put(batches)
    state = {
        k: (jnp.array(a), *[jnp.zeros_like(a) for _ in range(moments)]) for k, a in arrays.items()
    }

    @functools.partial(jax.jit, donate_argnums=0)
    def train(state, batch, t):
        params = {key: own[0] for key, own in state.items()}
        loss, gradients = jax.value_and_grad(LOSSES[name])(params, batch)
        return {key: rule(rate, t, gradients[key], *own) for key, own in state.items()}, loss

    def step(i):
        nonlocal state
        state, loss = train(state, batches[i % len(batches)], i + 1.0)
        return loss

    return step, lambda: jax.block_until_ready(state)
