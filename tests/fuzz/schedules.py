"""Random schedules of random graphs: each must be refused with a `ScheduleError`, or give NumPy's results.

    python -m tests.fuzz.schedules --seeds 0:1000 [--device cuda]

prints a script for each failure, with the schedule cut down to the calls that it needs.
"""

import argparse
import functools
import random
import re
import sys
import traceback
from collections import Counter
from dataclasses import dataclass, replace

import fuser
from fuser.ir.domain import BLOCKS, THREADS
from tests.fuzz.graphs import Graph, generate
from tests.support.running import run_on

LARGE = (2, 3, 4, 8, 31, 32, 64, 65, 96, 128, 200, 256, 520, 1024)  # enough to fill warps and overflow registers
FACTORS = (1, 2, 2, 3, 4, 4, 4, 5, 7, 8, 8, 16, 32)


@dataclass(frozen=True)
class Case:
    graph: Graph
    schedule: list  # lines of source, in which `t` is the fusion's list of tensors

    def __str__(self):
        calls = [f"fuser.run(f, {call}, device='emulator')" for call in self.graph.calls]
        return "\n".join([str(self.graph), "t = f.tensors", *self.schedule, *calls])

    def check(self, run):
        """For each call, None if it is right or the refusal's message. Any other outcome raises."""
        fusion = self.graph.fusion()
        for line in self.schedule:
            _attempt(fusion, line)
        refusals = []
        for call in self.graph.calls:
            before = str(fusion)
            try:
                call.check(run(fusion, call.inputs))
                refusals.append(None)
            except fuser.ScheduleError as error:
                refusals.append(str(error))
            assert str(fusion) == before, "running changed the fusion"
        return refusals


def draw(seed, **limits):
    """The case of this seed. `limits` are those of `generate`."""
    graph = generate(seed, **limits)
    scheduler = _Scheduler(random.Random(f"schedule {seed}"), graph.fusion())
    scheduler.schedule(graph.calls[0].inputs)
    return Case(graph, scheduler.lines)


def _attempt(fusion, line):
    """Whether the schedule call is accepted."""
    before = str(fusion)
    try:
        exec(line, {"fuser": fuser, "f": fusion, "t": fusion.tensors})
    except fuser.ScheduleError:
        assert str(fusion) == before, f"{line} was refused, yet changed the fusion"
        return False
    return True


class _Scheduler:
    """An expert's recipe (cache, transform, propagate, bind, inline), with more or fewer blunders between steps."""

    def __init__(self, rng, fusion):
        self.rng, self.fusion, self.lines = rng, fusion, []

    def call(self, form, *arguments):
        spelled = (f"t[{self.fusion.place_of(a)}]" if isinstance(a, fuser.TensorView) else a for a in arguments)
        line = form.format(*spelled)
        try:
            accepted = _attempt(self.fusion, line)
        except Exception:  # kept, so that `check` meets the failure and it is reported with its script
            accepted = True
        self.lines += [line] if accepted else []

    def chance(self, probability):
        return self.rng.random() < probability

    def tensors(self):
        return [tensor for tensor in self.fusion.tensors if not tensor.is_scalar]

    def any_tensor(self):
        return self.rng.choice([tensor for tensor in self.tensors() if not tensor.is_input])

    def schedule(self, inputs):
        rng = self.rng
        wildness = rng.choice([0, 0, 1, 1, 2, 4])
        for _ in range(rng.choice([0, 0, 1, 2])):
            self.cache(rng.choice(self.tensors()))
        computed = [tensor for tensor in self.tensors() if not tensor.is_input]
        reductions = [tensor for tensor in computed if any(axis.kind == "reduction" for axis in tensor.loop)]
        widest = max(reversed(computed), key=lambda tensor: len(tensor.loop))
        reference = rng.choice([widest, self.fusion.outputs[0], *rng.choices(reductions or [widest], k=2)])
        steps = [self.tile if self.chance(0.5) else self.transform, self.propagate, self.bind, self.hint, self.inline]
        for step in steps:
            step(reference)
            while self.chance(wildness / (wildness + 5)):
                blunder = rng.choice([*steps, self.transform, self.bind_one, self.place, self.cache, self.rfactor])
                blunder(self.any_tensor())
        self.call("{}.set_memory({!r})", reference, reference.memory)  # so that the fusion counts as scheduled
        for tensor in self.tensors() if self.chance(0.3) else ():
            if self.chance(0.4):
                self.place(tensor)
        if self.chance(0.7):
            self.take_advice(inputs)

    def cache(self, tensor):
        self.call("fuser.cache_{}({})", "after" if tensor.is_input or self.chance(0.5) else "before", tensor)

    def transform(self, tensor):
        rng = self.rng
        for _ in range(rng.randint(0, 4) if tensor.loop else 0):
            count = len(tensor.loop)
            axis, other = rng.randrange(count), rng.randrange(count)
            match rng.choice(["split", "split", "merge", "merge", "reorder"]):
                case "split" if count < 6:
                    self.call("{}.split({}, {}, {})", tensor, axis, rng.choice(FACTORS), self.chance(0.75))
                case "merge":
                    self.call("{}.merge({}, {})", tensor, axis, rng.choice([None, None, other]))
                case "reorder":
                    self.call("{}.reorder({})", tensor, rng.sample(range(count), count))

    def tile(self, tensor):
        """Reductions last, like axes merged, and the last loop cut into vectors and threads."""
        rng = self.rng
        order = sorted(range(len(tensor.loop)), key=lambda place: tensor.loop[place].kind == "reduction")
        if self.chance(0.8):
            self.call("{}.reorder({})", tensor, order)
        for axis in reversed(range(len(order) - 1)):
            if self.chance(0.7):
                self.call("{}.merge({})", tensor, axis)
        if 0 < len(tensor.loop) < 4:
            self.call("{}.split(-1, {})", tensor, rng.choice([1, 2, 4, 4, 4, 8]))
            self.call("{}.split(-2, {})", tensor, rng.choice([2, 3, 4, 8, 16, 32, 64]))
            if self.chance(0.4):
                self.call("{}.split(0, {})", tensor, rng.choice(FACTORS))

    def propagate(self, tensor):
        rng = self.rng
        position = rng.randint(0, len(tensor.loop)) if self.chance(0.12) else None
        places = [place for place, t in enumerate(self.fusion.tensors) if not t.is_scalar and self.chance(0.7)]
        within = f"[t[i] for i in {places}]" if self.chance(0.08) else None
        self.call("fuser.TransformPropagator({}, {}, {}).run()", tensor, position, within)

    def rfactor(self, tensor):
        axes = [place for place, axis in enumerate(tensor.loop) if axis.kind == "reduction" and self.chance(0.6)]
        self.call("fuser.rfactor({}, {})", tensor, axes)

    def bind(self, tensor):
        rng = self.rng
        blocks, threads = (list(part) if self.chance(0.6) else rng.sample(part, 3) for part in (BLOCKS, THREADS))
        for place, axis in reversed(list(enumerate(tensor.loop))):
            last = place == len(tensor.loop) - 1 and place > 1
            if self.chance(0.25 if last else 0.65):
                on_blocks = self.chance(0.8 if place == 0 and axis.kind != "reduction" else 0.2)
                free = blocks if on_blocks else threads
                self.call("{}.parallelize({}, {!r})", tensor, place, free.pop(0) if free else "serial")
        if self.chance(0.95):
            self.call("fuser.parallelize_like({})", tensor)
        for other in self.tensors():
            if self.chance(0.25):
                self.rfactor(other)

    def bind_one(self, tensor):
        how = self.rng.choice([*BLOCKS, *THREADS, *THREADS, "unroll", "vectorize", "serial"])
        self.call("{}.parallelize({}, {!r})", tensor, self.rng.randint(0, max(len(tensor.loop) - 1, 0)), how)

    def hint(self, _):
        share = self.rng.choice([0, 0.5, 1])
        for tensor in self.tensors():
            for place, axis in enumerate(() if tensor.is_input else tensor.loop):
                last = place == len(tensor.loop) - 1
                if axis.parallel == "serial" and self.chance(share if last else 0.05):
                    self.call("{}.parallelize({}, {!r})", tensor, place, "vectorize" if last else "unroll")

    def place(self, tensor):
        self.call("{}.set_memory({!r})", tensor, self.rng.choice(["shared", "shared", "global", "local"]))

    def inline(self, tensor):
        rng = self.rng
        match rng.choice(["most", "most", "most", "at", "compute", "none"]):
            case "most":
                self.call("fuser.inline_most(f)")
            case "at":
                self.call("fuser.inline_at({}, {})", tensor, rng.randint(0, len(tensor.loop)))
            case "compute":
                for consumer in (tensor, rng.choice(self.fusion.outputs), self.any_tensor()):
                    position = rng.randint(-1, len(consumer.loop))
                    self.call("fuser.compute_at({}, {}, {})", rng.choice(self.tensors()), consumer, position)

    def take_advice(self, inputs):
        """Mend what a refusal names, so that schedules in which data moves between threads are run too."""
        for _ in range(4):
            try:
                fuser.explain(self.fusion, inputs)
                return
            except Exception as error:  # `check` meets it again, if it is no refusal
                message = str(error)
            dimension = re.search(r"cross blocks.*?(blockIdx..)", message)
            for tensor in self.tensors():
                if f'call {tensor.name}.set_memory("shared")' in message:
                    self.call("{}.set_memory({!r})", tensor, "shared" if self.chance(0.8) else "global")
                for place, axis in enumerate(tensor.loop):
                    if dimension and axis.parallel == dimension[1]:
                        self.call("{}.parallelize({}, 'serial')", tensor, place)


def shrink(case, run, kind):
    """Drop each call and schedule line without which the case still raises `kind`."""

    def fails(smaller):
        try:
            smaller.check(run)
        except Exception as error:
            return type(error) is kind
        return False

    singles = (replace(case, graph=replace(case.graph, calls=[call])) for call in case.graph.calls)
    case = next(filter(fails, singles), case)
    for place in reversed(range(len(case.schedule))):
        smaller = replace(case, schedule=case.schedule[:place] + case.schedule[place + 1 :])
        case = smaller if smaller.schedule and fails(smaller) else case
    return case


def _run_without_nvrtc(device, fusion, inputs):
    return fuser.run(fusion, inputs, device=device)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", default="0:1000", help="the range A:B")
    parser.add_argument("--device", default="emulator")
    options = parser.parse_args()
    run = functools.partial(run_on if options.device == "cpu" else _run_without_nvrtc, options.device)
    outcomes, reasons = Counter(accepted=0, refused=0, wrong=0), Counter()
    try:
        for seed in range(*map(int, options.seeds.split(":"))):
            case = draw(seed) if seed % 4 else draw(seed, sizes=LARGE, most_elements=20_000)
            try:
                refusals = case.check(run)
            except Exception as error:
                outcomes["wrong"] += 1
                print(f"# seed {seed}\n{shrink(case, run, type(error))}\n{traceback.format_exc(limit=-2)}", flush=True)
                continue
            outcomes["accepted" if None in refusals else "refused"] += 1
            if None not in refusals:
                reasons[" ".join(re.findall("[a-z]+", re.sub(r"\S+ \(.*?\)|\S*[.{]\S*", "", refusals[0]))[:7])] += 1
    finally:
        print(f"{outcomes.total()} cases: {', '.join(f'{count} {name}' for name, count in outcomes.items())}")
        print("".join(f"{count:6} {reason} ...\n" for reason, count in reasons.most_common()), end="")
    return bool(outcomes["wrong"])


if __name__ == "__main__":
    sys.exit(main())
