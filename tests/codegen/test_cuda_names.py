import pytest

import fuser
from fuser import ops
from tests.lower.kernels import kernel_of, spread
from tests.support.running import assert_close, normal

NAMES = {
    "keywords": ["int", "for", "__global__", "threadIdx", "fuser"],
    "macros": ["NULL", "__LINE__", "linux", "INFINITY", "assert"],
    "our own": ["tx", "i0", "shared", "size0", "fused_kernel", "arrivals", "t1", "bad_index"],
    "quotes and comments": ['"', "'", "*/", "/*", "// x", "??/", "fuser::load<4>("],
    "line ends": ["a\nb", "a\\", "\r", "\\\n#error", "\0"],
    "not ASCII": ["größe", "宽", "\N{GREEK SMALL LETTER PI}", "\ud800"],
    "blank": ["", " ", "_", "__", "2"],
    "alike once cleaned": ["a b", "a_b", "a-b", "a_b_2", "a.b", "x" * 999, "x" * 1000],
}


@pytest.mark.parametrize("names", NAMES.values(), ids=NAMES)
def test_any_name_of_a_tensor_or_size_is_safe_in_the_source(run, names):
    f = fuser.Fusion()
    arrays = [normal(2, 4 * (place + 1), seed=place) for place in range(len(names))]
    for name in names:
        x = f.input(name, (2, name))
        y = ops.sum(x, axis=1)
        fuser.cache_after(x).name = name
        f.output(y)
        spread(y.split(1, 4).split(1, 2), "blockIdx.x", "serial", "threadIdx.x", "vectorize")
    assert_close(run(f, arrays), *(x.sum(axis=1) for x in arrays))
    assert kernel_of(f, arrays).source.isascii()


@pytest.mark.parametrize("names", NAMES.values(), ids=NAMES)
def test_any_name_of_a_scalar_is_safe_in_the_source(run, names):
    f, x = fuser.Fusion(), normal(3)
    y = f.input("x", (3,))
    for name in names:
        y = y + f.scalar(name)
    f.output(y.parallelize(0, "threadIdx.x"))
    assert_close(run(f, [x, *range(len(names))]), x + sum(range(len(names))))


def test_the_source_is_named_after_the_users_tensors_and_sizes():
    f = fuser.Fusion()
    y = f.input("hidden", ("width",)) * f.scalar("scale")
    f.output(y.parallelize(0, "serial"))
    source = kernel_of(f, [normal(3), 2.0]).source
    assert all(name in source for name in ("g_hidden", "n_width", "k_scale"))
