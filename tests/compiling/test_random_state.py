"""Seeded programs that keep state in all kinds of Python objects, and reach it in many ways.

A program is source text. It runs once as it is and once compiled, with the same changes from
outside between its calls. After each call both must have the same result and the same state.
"""

import random
import re
import textwrap
import warnings

import numpy as np
import pytest

import chainer_lite
from tests.compiling.twins import calls_of

CALLS = 16

PRELUDE = """
import argparse, collections, contextlib, copy, dataclasses, functools, operator, threading, types
import numpy as np
import chainer_lite
import chainer_lite.functions as F

class Box:
    pass

class Slotted:
    __slots__ = ("v",)

@dataclasses.dataclass
class Record:
    v: object = None

class Proxied:
    def __init__(self):
        object.__setattr__(self, "table", {})
    def __getattr__(self, name):
        return self.table[name]
    def __setattr__(self, name, value):
        self.table[name] = value

class Guarded:
    @property
    def v(self):
        return self._hidden
    @v.setter
    def v(self, value):
        self._hidden = value

class Derived(Guarded):
    @property
    def v(self):
        return super().v
    @v.setter
    def v(self, value):
        Guarded.v.fset(self, value)

class Shelf:
    def __init__(self):
        self.items = {}
    def __getitem__(self, key):
        return self.items[key]
    def __setitem__(self, key, value):
        self.items[key] = value

class Attributes(dict):
    __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__

def cell():
    value = None
    def get():
        return value
    def put(new):
        nonlocal value
        value = new
    return types.SimpleNamespace(get=get, put=put)

def with_default():
    def access(*new, kept=[None]):
        kept[:] = new or kept
        return kept[0]
    return access

def module():
    made = types.ModuleType("made")
    exec("def get(): return v\\ndef put(new):\\n global v\\n v = new", vars(made))
    return made

class Through(chainer_lite.FunctionNode):
    def forward(self, inputs):
        return (inputs[0] + 0,)

def checked(h, x):
    return h + np.take(x, x[:1].astype(int) // 4 * 9)  # it raises in each fifth call

def variable(*numbers):
    return chainer_lite.Variable(np.array(numbers, "f"), requires_grad=False)
"""

# How to make a holder, and the ways to read and to write the value in one that is called H.
ATTRIBUTE = (
    ["H.v", "getattr(H, 'v')", "getattr(H, 'v', None)", "operator.attrgetter('v')(H)"],
    ["H.v = NEW", "setattr(H, 'v', NEW)"],
)
PLAIN_ATTRIBUTE = (
    [*ATTRIBUTE[0], "vars(H)['v']", "H.__dict__.get('v')", "copy.copy(H).v", "sorted([H])[0].v"],
    [*ATTRIBUTE[1], "vars(H).update(v=NEW)", "H.__dict__['v'] = NEW", "[H].pop().v = NEW"],
)
ENTRY = (
    [
        "H['v']",
        "H.get('v')",
        "dict(H)['v']",
        "{**H}['v']",
        "[*H.values()][-1]",
        "H['%s' % 'v']",
        "next(v for k, v in H.items() if k == 'v')",
        "(lambda v: v)(**H)",
        "H.copy().pop('v')",
        "H[max(H)]",
        "[*map(H.get, 'v')][0]",
        "types.MappingProxyType(H)['v']",
    ],
    [
        "H['v'] = NEW",
        "H.update(v=NEW)",
        "H.update({'v': NEW})",
        "H.clear(); H['v'] = NEW",
        "H.pop('v', None); H.setdefault('v', NEW)",
        "H.update([('v', NEW)])",
        "H[min('vw')] = NEW",
        "operator.setitem(H, 'v', NEW)",
        "alias = H; alias |= {'v': NEW}",
    ],
)
LAST = (
    [
        "H[-1]",
        "H[len(H) - 1]",
        "[*H][-1]",
        "next(reversed(H))",
        "tuple(H)[-1]",
        "H.copy().pop()",
        "[v for v in H][-1]",
        "(lambda *vs: vs[-1])(*H)",
        "operator.itemgetter(-1)(H)",
    ],
    [
        "H[-1] = NEW",
        "H.append(NEW)",
        "H.extend([NEW])",
        "H.append(NEW); del H[0]",
        "H.clear(); H.append(NEW)",
        "alias = H; alias += [NEW]",
        "H.pop(); H.append(NEW)",
        "[*map(H.append, [NEW])]",
    ],
)
HOLDERS = [
    *[(x, *PLAIN_ATTRIBUTE) for x in ("Box()", "Record()", "argparse.Namespace()")],
    *[(x, *PLAIN_ATTRIBUTE) for x in ("types.SimpleNamespace()", "chainer_lite.Link()")],
    *[(x, *ATTRIBUTE) for x in ("Slotted()", "Proxied()", "Guarded()", "Derived()", "module()")],
    *[(x, *ATTRIBUTE) for x in ("Attributes()", "type('Shared', (), {})", "threading.local()")],
    *[(x, *ATTRIBUTE) for x in ("lambda: None", "variable(0)")],
    *[(x, *ENTRY) for x in ("{}", "collections.OrderedDict()", "collections.defaultdict(int)")],
    *[(x, *LAST) for x in ("[0]", "[0, 0]", "collections.deque([0], 2)")],
    ("Shelf()", ["H['v']"], ["H['v'] = NEW"]),
    ("collections.ChainMap({}, {})", ["H['v']", "H.get('v')"], ["H['v'] = NEW"]),
    ("cell()", ["H.get()"], ["H.put(NEW)"]),
    ("module()", ["H.get()", "H.v"], ["H.put(NEW)", "H.v = NEW"]),
    ("with_default()", ["H()"], ["H(NEW)"]),
]
# The ways to a holder: what keeps it, and the expression that takes it from there.
PATHS = [
    ("H", "P"),
    ("H", "P"),
    ("{'k': H}", "P['k']"),
    ("(0, [H])", "P[1][0]"),
    ("Record(H)", "P.v"),
    ("(lambda h: lambda: h)(H)", "P()"),
    ("functools.partial(lambda h: h, H)", "P()"),
    ("collections.namedtuple('Pair', 'a b')(0, H)", "P.b"),
    ("[H]", "[h for h in P][0]"),
    ("{'k': H}", "next(iter(P.values()))"),
]
# What makes a value outside, from a number N; what uses it; and what makes the next inside.
VALUES = {
    "number": (
        "float(N)",
        ["h * V", "h + V if V > 2 else h - V", "h * [1, 2][int(V) % 2]"],
        ["3.0", "V", "(V + 1) % 2", "V + 1"],
    ),
    "array": (
        "np.array([N, 1], 'f')",
        ["h * V", "h + (V + 1)", "h * V[::-1]", "h * float(V[0])", "h + np.tanh(V)"],
        ["np.ones(2, 'f')", "V", "h.array", "x * 2", "x", "V + 1"],
    ),
    "variable": (
        "variable(N, 1)",
        ["h * V", "h + V.array * 2", "h + F.sum(V) / len(V)"],
        ["h", "V", "F.tanh(V + h)", "variable(1, 2)"],
    ),
    "pair": (
        "(float(N), variable(N, 1))",
        ["h * V[0] + V[1]", "(lambda a, b: h * a + b)(*V)"],
        ["(2.0, h)", "V", "(V[0], F.tanh(V[1] + h))"],
    ),
}
# The ways to run a statement, which may assign to h.
HELPERS = [
    "CODE",
    "CODE",
    "def inner():\n    nonlocal h\n    CODE\ninner()",
    "def inner(h):\n    CODE\n    yield h\n(h,) = inner(h)",
    "for _ in range(2):\n    CODE",
    "with chainer_lite.using_config('train', False):\n    CODE",
    "def inner(h):\n    CODE\n    return h\nh = chainer_lite.Sequential(inner)(h)",
    "(h,) = Through().apply((h,))\nCODE",
    "CODE\nh = checked(h, x)",
    "try:\n    h = checked(h, x)\nexcept IndexError:\n    h = -h\nfinally:\n    CODE",
    "h = helper_NAME(h, x, given)",
    "h = Helper_NAME()(h, x, given)",
    "h = layer_NAME(h, x, given)",
]
OUTER_HELPERS = """
def helper_NAME(h, x, given):
    CODE
    return h
class Helper_NAME:
    def __call__(self, *args):
        return self.run(*args)
    run = staticmethod(helper_NAME)
class Layer_NAME(chainer_lite.Link):
    def forward(self, *args):
        return helper_NAME(*args)
layer_NAME = Layer_NAME()
"""


def write_program(rng):
    """Source that defines `step(x, given)`, `given`, and `changes` and `readers` for the state."""
    lines, statements = [PRELUDE, "given, changes, readers = Box(), [], []"], []
    for number in range(rng.randint(1, 3)):
        (make, reads, writes), (keep, take) = rng.choice(HOLDERS), rng.choice(PATHS)
        kind = rng.choice(list(VALUES))
        value, uses, successors = VALUES[kind]
        home = rng.choice([f"state{number}", f"given.state{number}"])
        holder = take.replace("P", home)
        read, write = reads[0].replace("H", holder), writes[0].replace("H", holder)
        change = f"def change(N):\n    {write.replace('NEW', value)}\nchanges.append(change)"
        renew = f"{home} = {keep.replace('H', f'({make})')}"
        scope = "pass" if "." in home else f"global {home}"
        lines += [renew, change, "change(1)", f"readers.append(lambda: {read})"]
        lines += [f"def renew(N, change=change):\n    {scope}\n    {renew}\n    change(N)"]
        lines += ["changes.append(renew)"]
        if kind == "array":
            lines += [f"changes.append(lambda N: {read}.fill(N))"]
        if make.startswith(("[", "collections.deque")):
            lines += [f"readers.append(lambda: list({holder}))"]
        for _ in range(rng.randint(1, 3)):
            is_read = rng.random() < 0.6
            code = (
                "h = F.tanh(USE)"
                if is_read
                else "new = NEW; " + rng.choice(writes).replace("NEW", "new")
            )
            code = code.replace("USE", rng.choice(uses)).replace("NEW", rng.choice(successors))
            statements.append(code.replace("V", "\0").replace("\0ariable", "Variable"))
            statements[-1] = statements[-1].replace("\0", rng.choice(reads)).replace("H", holder)
    rng.shuffle(statements)
    body = []
    for name, code in enumerate(statements):
        lines.append(OUTER_HELPERS.replace("NAME", str(name)).replace("CODE", code))
        body.append(rng.choice(HELPERS).replace("NAME", str(name)).replace("CODE", code))
    body = textwrap.indent("\n".join(["h = F.sin(x)", *body, "return h"]), "    ")
    return "\n".join([*lines, "def step(x, given):", body])


def described(value):
    if isinstance(value, tuple | list):
        return [part for item in value for part in described(item)]
    return [(type(value), np.array(chainer_lite.as_array(value)))]


def run(source, seed, wrap):
    rng, scope = random.Random(seed), {"__name__": "program"}
    exec(compile(source, "program", "exec"), scope)
    step, seen = wrap(scope["step"]), []
    for number in range(CALLS):
        if number > 4 and rng.random() < 0.25:
            rng.choice(scope["changes"])(rng.randint(2, 5))
        try:
            result = step(np.array([number % 5, max(number, 3)], "f"), scope["given"])
        except IndexError:
            result = -1
        seen += described([result, [read() for read in scope["readers"]]])
    return step, seen


def replays_in(seed):
    source = write_program(random.Random(seed))
    _, expected = run(source, seed, lambda step: step)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "compile: ")
        step, actual = run(source, seed, chainer_lite.compile)
    report = f"seed {seed}\n{source.removeprefix(PRELUDE)}\n{step.explain()}"
    assert not re.search("cannot be followed|did not report", report), report
    assert [kind for kind, _ in actual] == [kind for kind, _ in expected], report
    for (_, got), (_, want) in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, err_msg=report)
    return calls_of(step)[0]


def check_programs(seeds):
    """Running eagerly would be right too, so most of them must replay."""
    assert sum(replays_in(seed) > 0 for seed in seeds) > 0.6 * len(seeds)


@pytest.mark.parametrize("start", range(0, 400, 50))
def test_on_numpy(start):
    with chainer_lite.using_config("use_numba", "never"):
        check_programs(range(start, start + 50))


def test_with_compiled_kernels():
    pytest.importorskip("numba")
    check_programs(range(400, 430))
