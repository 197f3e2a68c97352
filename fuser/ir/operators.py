"""Python's operators on a tensor."""


class Operators:
    pass
