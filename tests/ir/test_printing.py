"""Golden printouts. docs/printouts.md explains the notation."""

import textwrap

import pytest

import fuser
from fuser import ops


@pytest.fixture
def f():
    f = fuser.Fusion()
    x, w, eps = f.input("x", ("n", 12)), f.input("w", ("m",), "float64"), f.scalar("eps")
    view = (x + eps).view((x.shape[0], 3, 4))
    total = ops.sum(view, axis=2)
    f.output(total * w[:, None])
    return f


def assert_prints(value, expected):
    assert str(value) == textwrap.dedent(expected).strip()


def schedule(f):
    (y,) = f.outputs
    propagator = fuser.TransformPropagator(y.split(0, 32)).run()
    fuser.parallelize_like(y.parallelize(0, "blockIdx.x"))
    fuser.inline_at(y, 1)
    f.tensors[4].set_memory("shared")
    return propagator


def test_a_tensor_shows_each_step_from_root_to_loop(f):
    schedule(f)
    assert_prints(
        f.tensors[4],
        """
        t4: float32[n, 3, 4] = view(t3)
          root     [i{n}, i{12}]
            split i{12} -> i{3}, i{4}
          logical  [i{n}, i{3}, i{4}]
            split i{n} -> i{ceil(n/32)}, i{32}
          loop     [i{ceil(n/32)}@blockIdx.x | i{32}, i{3}, i{4}] in shared
        """,
    )


def test_a_fusion_shows_its_math_its_requirements_and_its_domains(f):
    schedule(f)
    assert_prints(
        f,
        """
        fusion(x, w, eps) -> t7
          x: float32[n, 12] = input
          w: float64[m] = input
          eps: float = scalar
          t3: float32[n, 12] = add(x, eps)
          t4: float32[n, 3, 4] = view(t3)
          t5: float32[n, 3] = reduce(add, t4, axes=[2])
          t6: float64[m, 1] = slice(w[#0])
          t7: float64[n, 3] = multiply(t5, t6)
          requires n == m
        domains
          x    [i{ceil(n/32)}@blockIdx.x, i{32}, i{3}, i{4}]
          w    [i{ceil(m/32)}@blockIdx.x, i{32}]
          t3   [i{ceil(n/32)}@blockIdx.x | i{32}, i{3}, i{4}]
          t4   [i{n}, i{12}] -> [i{n}, i{3}, i{4}] -> [i{ceil(n/32)}@blockIdx.x | i{32}, i{3}, i{4}] in shared
          t5   [i{ceil(n/32)}@blockIdx.x | i{32}, i{3}, r{4}]
          t6   [i{ceil(m/32)}@blockIdx.x | i{32}, b{1}]
          t7   [i{ceil(n/32)}@blockIdx.x, i{32}, i{3}]
        """,
    )


def test_a_propagator_shows_each_hop_with_the_loops_as_they_were_replayed(f):
    assert_prints(
        schedule(f),
        """
        propagate from t7 [i{ceil(n/32)}, i{32}, i{3}]
          hop       n      3      replayed loops
          t7 -> t5  whole  whole  [i{ceil(n/32)}, i{32}, i{3}, r{4}]
          t7 -> t6  whole  whole  [i{ceil(m/32)}, i{32}, b{1}]
          t5 -> t4  whole  whole  [i{ceil(n/32)}, i{32}, i{3}, i{4}]
          t4 -> t3  whole  whole  [i{ceil(n/32)}, i{32}, i{3}, i{4}]
          t3 -> x   whole  whole  [i{ceil(n/32)}, i{32}, i{3}, i{4}]
          t6 -> w   whole  lost   [i{ceil(m/32)}, i{32}]
        """,
    )


def test_a_propagator_shows_its_plan_before_it_runs(f):
    assert_prints(
        fuser.TransformPropagator(f.tensors[4], within=f.tensors[3:7]),
        """
        propagate from t4 [i{n}, i{3}, i{4}]
          hop       n      12     replayed loops
          t4 -> t3  whole  whole  (not replayed yet)
          t4 -> t5  whole  whole  (not replayed yet)
        """,
    )
