"""The benchmark's kinds of workload, written as plain NumPy: one trace serves two sets of sizes."""

import numpy as np
import pytest

from tests.frontend.compare import traces
from tests.support.running import normal


def bias_gelu(x, b):
    z = x + b
    return 0.5 * z * (1 + np.tanh(0.7978845608 * (z + 0.044715 * z**3)))


def adam(p, g, m, v, rate, step):
    m, v = 0.9 * m + 0.1 * g, 0.999 * np.abs(v) + 0.001 * g * g
    return p - rate * (m / (1 - 0.9**step)) / (np.sqrt(v / (1 - 0.999**step)) + 1e-8), m, v


def sums(x):
    return x.sum(axis=1), x.sum(axis=0), np.sum(x * x)


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def layer_norm(x, w, b):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * w + b


def add_rms_norm(x, r, w):
    h = x + r
    return h, h / np.sqrt(np.mean(h**2, axis=-1, keepdims=True) + 1e-6) * w


def layer_norm_backward(dy, x, w):
    scale = 1 / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    unit, g = (x - x.mean(-1, keepdims=True)) * scale, dy * w
    dx = (g - g.mean(-1, keepdims=True) - unit * (g * unit).sum(-1, keepdims=True) / x.shape[-1]) * scale
    return dx, (dy * unit).sum(0), dy.sum(0)


def cross_entropy(x, labels):
    top = x.max(axis=1)
    return np.log(np.exp(x - top[:, None]).sum(axis=1)) + top - x[np.arange(x.shape[0]), labels]


def batch_norm(x, w):
    mean, variance = x.mean(axis=(0, 2, 3), keepdims=True), x.var(axis=(0, 2, 3), keepdims=True)
    return (x - mean) / np.sqrt(variance + 1e-5) * w.reshape(1, -1, 1, 1)


def transpose_add(a, b):
    return a + b.T


def rotary(x, cos, sin):
    h = x.shape[-1] // 2
    return x * cos + np.concatenate([-x[..., h:], x[..., :h]], axis=-1) * sin


def stencil(u):
    out = np.zeros_like(u)
    out[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return out


# An argument is a number, "labels", or the letters of its axes.
WORKLOADS = {
    bias_gelu: ("rc", "c"),
    adam: ("rc", "rc", "rc", "rc", 0.01, 3),
    sums: ("rc",),
    softmax: ("rc",),
    layer_norm: ("rc", "c", "c"),
    add_rms_norm: ("rc", "rc", "c"),
    layer_norm_backward: ("rc", "rc", "c"),
    cross_entropy: ("rc", "labels"),
    batch_norm: ("rcrr", "c"),
    transpose_add: ("rc", "cr"),
    rotary: ("rc", "c", "c"),
    stencil: ("rc",),
}


def argument(kind, seed, **sizes):
    if kind == "labels":
        return np.random.default_rng(seed).integers(sizes["c"], size=sizes["r"])
    return normal(*map(sizes.get, kind), seed=seed) if isinstance(kind, str) else kind


@pytest.mark.parametrize("function", WORKLOADS)
def test_a_workload_matches_numpy(device, function):
    calls = [[argument(kind, seed, r=5, c=c) for seed, kind in enumerate(WORKLOADS[function])] for c in (12, 16)]
    assert traces(function, device, *calls) == 1
