"""Cut a failing case down to what it needs."""

import re
from dataclasses import replace


def shrink(case, fails):
    """A case that still `fails`, though none of its smaller versions does."""
    while True:
        start = case
        for cuts in (_calls, _outputs, _schedule, _lines, _inputs, _fillings, _sizes):
            place = 0  # the cuts before it did not work, and are tried again only in the next round
            while (smaller := list(cuts(case))[place:]) != []:
                case, place = (smaller[0], place) if fails(smaller[0]) else (case, place + 1)
        if case == start:
            return case


def _without_one(items):
    return (items[:place] + items[place + 1 :] for place in reversed(range(len(items))))


def _calls(case):
    return (replace(case, calls=calls) for calls in _without_one(case.calls) if calls)


def _outputs(case):
    yield from (replace(case, outputs=outputs) for outputs in _without_one(case.outputs) if outputs)
    for line in case.lines:
        if line.name in case.outputs:
            for operand in dict.fromkeys(line.operands):
                yield replace(case, outputs=tuple(operand if name == line.name else name for name in case.outputs))


def _schedule(case):
    return (replace(case, schedule=schedule) for schedule in _without_one(case.schedule) if schedule)


def _lines(case):
    """Drop a line, and let what used it use one of its operands."""
    for line in reversed(case.lines):
        for operand in dict.fromkeys(line.operands):

            def renamed(text, old=line.name, new=operand):
                return re.sub(rf"\b{old}\b", new, text)

            lines = tuple(replace(x, expression=renamed(x.expression)) for x in case.lines if x is not line)
            outputs, schedule = (tuple(map(renamed, texts)) for texts in (case.outputs, case.schedule))
            yield replace(case, lines=lines, outputs=outputs, schedule=schedule)


def _inputs(case):
    used = {*case.outputs, *(name for line in case.lines for name in line.operands)}
    for unused in (name for name in case.inputs if name not in used):
        yield replace(case, inputs={name: x for name, x in case.inputs.items() if name != unused})


def _with_call(case, place, **changes):
    return replace(case, calls=tuple(replace(c, **changes) if n == place else c for n, c in enumerate(case.calls)))


def _fillings(case):
    for place, call in enumerate(case.calls):
        if call.out:
            yield _with_call(case, place, out=None)
        for name in case.inputs:
            filling = call.fillings[name]
            for plainer in (replace(filling, layout="dense"), replace(filling, holes=False)):
                if plainer != filling:
                    yield _with_call(case, place, fillings=call.fillings | {name: plainer})


def _sizes(case):
    def less(size):
        return sorted(smaller for smaller in {2, size // 2, size - 1 if size < 10 else 2} if 1 < smaller < size)

    for place, call in enumerate(case.calls):
        for name, size in call.sizes.items():
            yield from (_with_call(case, place, sizes=call.sizes | {name: smaller}) for smaller in less(size))
    for size in sorted({entry for x in case.inputs.values() for entry in x.shape or () if isinstance(entry, int)}):
        for smaller in less(size):
            shapes = {
                n: x.shape and tuple(smaller if e == size else e for e in x.shape) for n, x in case.inputs.items()
            }
            yield replace(case, inputs={name: replace(x, shape=shapes[name]) for name, x in case.inputs.items()})
