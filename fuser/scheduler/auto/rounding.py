"""Sizes in coarse classes, so that few kernels serve them all."""


def power_of_two(value: int) -> int:
    """The least one that is not below `value`."""
    return 1 << max(value - 1, 0).bit_length()


def power_of_four(value: int) -> int:
    """The least one that is not below `value`."""
    return 1 << (max(value - 1, 0).bit_length() + 1 & ~1)


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)
