"""Short ways to start a fusion and to spell its loops."""

import fuser


def start(*shapes):
    """A fusion, and an input for each shape."""
    f = fuser.Fusion()
    return f, *(f.input(name, shape) for name, shape in zip("xwvu", shapes, strict=False))


def spell(axes):
    """Such as "i3 r4@threadIdx.x b1"."""
    return " ".join(repr(axis).replace("{", "").replace("}", "") for axis in axes)


def loops(*tensors):
    """The loops that all the tensors have."""
    spellings = {spell(tensor.loop) for tensor in tensors}
    assert len(spellings) == 1, spellings
    return spellings.pop()


def positions(*tensors):
    return [tensor.inline_position for tensor in tensors]
