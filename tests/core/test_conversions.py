"""Which conversions of a Variable to a number are explicit, and which would drop its gradient."""

import argparse
import array
import ast
import asyncio
import cmath
import collections
import dis
import functools
import gc
import inspect
import itertools
import json
import logging
import math
import operator
import statistics
import textwrap
import types
import weakref

import numpy as np
import pytest

import chainer_lite
from chainer_lite import Variable
from chainer_lite.support import call_sites

EXPLICIT = [
    ("y = float(x)", 1.5),
    ("y = float(x * 2 if len(xs) > 1 else x)", 3),
    ("y = float(None or x)", 1.5),
    ("y = float(x if 0 < len(xs) < 3 else None)", 1.5),
    ("y = float(sum([v * 2 for v in xs if v > 0]))", 8),
    ("y = float(sum(v for v in xs))", 4),
    ("y = float({'loss': x}[f'lo{\"s\" * 2}'])", 1.5),
    ("y = float(z := x.reshape(1)[0:1].sum(axis=0))", 1.5),
    ("y = float((lambda v=x: v)())", 1.5),
    ("y = float(*[x])", 1.5),
    ("y = builtins.float(x)", 1.5),
    ("number = float\ny = number(x)", 1.5),
    ("number = float\ny = (lambda: number(x))()", 1.5),
    ("y = options.number(x)", 1.5),
    ("meter = Meter()\ny = meter.static(x) + meter.slot(x)", 3),
    ("table = {'loss': float}\ny = table['loss'](x)", 1.5),
    ("y = [kind(x) for kind in (float, int)]", [1.5, 1]),
    ("y = (float if xs else int)(x)", 1.5),
    ("number = functools.partial(float)\ny = number(x)", 1.5),
    ("y = x.__float__() + (x * 2).__float__()", 4.5),
    ("y = math.exp(float(x))", math.exp(1.5)),
    ("a[0] = float(x)\ny = a[0]", 1.5),
    ("y = {k: float(v) for k, v in zip('ab', xs)}", {"a": 1.5, "b": 2.5}),
    ("try:\n    1 / 0\nexcept ArithmeticError:\n    y = float(x)", 1.5),
    ("with chainer_lite.using_config('train', False):\n    y = float(x)", 1.5),
    ("y = list(map(float, xs))", [1.5, 2.5]),
    ("y = [*map(float, xs)]", [1.5, 2.5]),
    ("y, _ = map(float, xs)", 1.5),
    ("y = []\ny += map(float, xs)", [1.5, 2.5]),
    ("y = []\ny.extend(map(float, xs))", [1.5, 2.5]),
    ("y = 0\nfor i, v in enumerate(map(float, xs)):\n    y += v", 4),
    ("y = [v for v in map(float, xs)]", [1.5, 2.5]),
    ("y = sum(v for v in map(float, xs))", 4),
    ("numbers = zip('ab', map(float, xs))\ny = dict(numbers)", {"a": 1.5, "b": 2.5}),
    ("y = dict(zip(map(str, range(2)), map(float, xs)))", {"0": 1.5, "1": 2.5}),
    ("y = ' '.join(map('{:.1f}'.format, map(float, xs)))", "1.5 2.5"),
    ("y = math.hypot(*map(float, xs))", math.hypot(1.5, 2.5)),
    ("y = np.fromiter(map(float, xs), float).sum()", 4),
    ("y = statistics.mean(map(float, xs)) + statistics.fmean(map(float, xs))", 4),
    ("y = len(collections.Counter(map(float, xs)))", 2),
    ("y = max(xs, key=float) is sorted(xs, key=float)[1]", True),
    ("y = max([v * 2 for v in xs], key=float).item()", 5),
    ("y = min((v for v in xs), key=float) is min(x, xs[1], key=float)", True),
    ("d = {'loss': x}\ny = dict(zip(d.keys(), map(float, d.values())))", {"loss": 1.5}),
    ("y = dict(zip(['a', 'b', 'c'], map(float, xs)))", {"a": 1.5, "b": 2.5}),
    ("y = list(itertools.chain(map(float, xs), [1]))", [1.5, 2.5, 1]),
    ("y = [v for v in itertools.chain([1], map(float, xs))]", [1, 1.5, 2.5]),
    ("y = math.fsum(itertools.chain(map(float, xs)))", 4),
    ("y = np.float64(x)", 1.5),
    ("y = {'f': float}['f'](x) + {'e': math.exp, 'f': float}['f'](x)", 3),
    ("table = collections.OrderedDict(loss=float)\ny = table['loss'](x)", 1.5),
    ("y = json.dumps({'loss': x}, default=float)", '{"loss": 1.5}'),
    ("y = json.dumps([x], default=float, indent=0)", "[\n1.5\n]"),
    ("y = f'{x:.2f}' + format(x, '.1f') + '{:g}'.format(x)", "1.501.51.5"),
    ("y = '%f' % x", "1.500000"),
    ("y = '%.3f %d' % (x, x)", "1.500 1"),
    ("y = '%(loss).1f'\ny %= {'loss': x}", "1.5"),
    ("y = operator.mod('%.1f', x)", "1.5"),
    ("y = logging.makeLogRecord({'msg': '%.2f', 'args': (x,)}).getMessage()", "1.50"),
    ("y = math.isnan(x) or math.isinf(x) or not math.isfinite(x)", False),
    ("y = math.isclose(x, 1.4, abs_tol=0.2) and not any(map(math.isnan, xs))", True),
    ("y = (math.floor(x), math.ceil(x), int(x), x.item())", (1, 2, 1, 1.5)),
]
IMPLICIT = [
    "a[0] = x",
    "a[0] = x.reshape(1)",
    "a[:] = x",
    "a[:2] = xs",
    "a[0], a[1] = xs",
    "a[0] += x",
    "a[int(float(x))] = x",
    "a.astype('f')[0] = x",
    "a.astype(complex)[0] = x",
    "a.fill(x)",
    "np.float32(x)",
    "np.array([x])",
    "np.array(xs, float)",
    "np.full(2, x)",
    "np.fromiter(xs, float)",
    "array.array('d', xs)",
    "complex(x)",
    "cmath.exp(x)",
    "math.exp(x)",
    "math.exp(x % 2)",
    "math.pow(float(x), x)",
    "math.pow(x, sum(map(float, xs)))",
    "math.fsum(xs)",
    "math.hypot(*xs)",
    "float(math.exp(x))",
    "'%f' % math.exp(x)",
    "float = math.exp\nfloat(x)",
    "(math.exp if xs else float)(x)",
    "(float if not xs else math.exp)(x)",
    "(options.exp or float)(x)",
    "list(map(math.exp, xs))",
    "max(map(math.exp, xs))",
    "max(map(math.exp, xs), key=float)",
    "sorted((lambda: map(math.exp, xs))(), key=float)",
    "numbers = itertools.starmap(math.exp, zip(xs))\nmin(numbers, key=float)",
    "next(map(math.exp, xs), map(float, xs))",
    "{'e': math.exp, 'f': float}['e'](x)",
    "{'f': float, str('f'): math.exp}['f'](x)",
    "{'f': float, **{'f': math.exp}}['f'](x)",
    "math.dist(map(float, xs), xs)",
    "math.fsum(itertools.chain(map(float, xs), xs))",
    "list(itertools.chain(map(float, xs), map(math.exp, xs)))",
    "for v in itertools.chain(map(float, xs), map(math.exp, xs)):\n    pass",
    "list(zip(map(float, xs), itertools.starmap(math.exp, zip(xs))))",
    "list(map(math.exp, itertools.chain(map(float, xs), xs)))",
    "list(map(math.exp, *[xs]))",
    "list(map(math.pow, map(float, xs), xs))",
    "list(zip(map(float, xs), map(math.exp, xs)))",
    "for v in map(math.exp, xs):\n    float(v)",
]


class Meter:
    __slots__ = ("slot",)
    static = staticmethod(float)

    def __init__(self):
        self.slot = float


MODULES = (array, cmath, collections, functools, itertools, json, logging, operator)
NAMES = {module.__name__: module for module in (*MODULES, statistics, chainer_lite)}
NAMES |= {"np": np, "Meter": Meter, "options": types.SimpleNamespace(number=float, exp=math.exp)}


@pytest.fixture(params=["module", "function"])
def program(request):
    """Compiles statements, and gives a function that runs them and returns their `y`."""

    def compiled(source):
        if request.param == "function":
            body = textwrap.indent(f"y = None\n{source}\nreturn y", "    ")
            source = f"def run(x, xs, a):\n{body}\ny = run(x, xs, a)"
        # Python compiles `math.exp(x)` in another way once it has seen the import.
        code = compile(f"import builtins, math\n{source}", "<program>", "exec")

        def run(requires_grad=True):
            xs = [Variable(np.array(value), requires_grad=requires_grad) for value in (1.5, 2.5)]
            names = {**NAMES, "x": xs[0], "xs": xs, "a": np.zeros(3)}
            exec(code, names)
            return names.get("y")

        return run

    return compiled


RUNS = 30  # Python specializes an instruction once it has run a few times


@pytest.mark.parametrize(("source", "expected"), EXPLICIT)
def test_explicit_conversions_and_formatting_work(program, source, expected):
    run = program(source)
    assert [run() for _ in range(RUNS)] == [expected] * RUNS


@pytest.mark.parametrize("source", IMPLICIT)
def test_an_implicit_conversion_does_not_drop_a_gradient(program, source):
    run = program(source)
    for _ in range(RUNS):
        with pytest.raises((TypeError, ValueError)) as caught:
            run()
        # NumPy raises a ValueError of its own from ours.
        assert "cut it off from its gradient" in str(caught.value.__cause__ or caught.value)


@pytest.mark.parametrize("source", IMPLICIT)
def test_any_conversion_works_where_no_gradient_is_lost(program, source):
    run = program(f"{source}\ny = 'done'")
    assert run(requires_grad=False) == "done"
    with chainer_lite.no_backprop_mode():
        assert run() == "done"


def test_assigning_through_flat_raises():
    with pytest.raises(ValueError, match="single item"):
        np.zeros(1).flat[0] = Variable(np.array(1.5))


def test_an_integer_variable_has_no_gradient_to_lose():
    assert math.sqrt(Variable(np.array(4))) == 2


def test_one_call_is_judged_by_the_function_that_it_has_each_time():
    def convert(function):
        return function(Variable(np.array(0.0)))

    assert convert(float) == 0
    with pytest.raises(TypeError, match=r"np\.exp\(x\).*`float\(x\)`"):
        convert(math.exp)


def test_float_of_an_awaited_or_yielded_value():
    async def main():
        return float(await asyncio.sleep(0, Variable(np.array(1.5))))

    def receiver():
        yield float((yield))

    assert asyncio.run(main()) == 1.5
    next(generator := receiver())
    assert generator.send(Variable(np.array(2.5))) == 2.5


def test_float_in_a_long_program(program):
    """Names past the 256th take an extra instruction."""
    names = "\n".join(f"n{i} = {i}.5" for i in range(300))
    assert program(f"{names}\nnumber = float\ny = number(x + n299) + float(x)")() == 302.5


def test_float_keeps_neither_the_variable_nor_the_code_alive():
    loss = Variable(np.array(1.5))
    loss_is_gone, code = weakref.ref(loss), compile("float(loss)", "<program>", "eval")
    total = float(loss) + eval(code, {"loss": loss})
    code_is_gone = weakref.ref(code)
    del loss, code
    gc.collect()
    assert (total, loss_is_gone(), code_is_gone()) == (3, None, None)


class EachNameAsText(dict):
    def __contains__(self, name):
        return True

    def __missing__(self, name):
        return name


@pytest.mark.parametrize("module", [argparse, asyncio.base_events, statistics])
def test_the_bytecode_names_the_same_functions_as_the_syntax_tree(module):
    tree = ast.parse(inspect.getsource(module))
    statements = [n for n in ast.walk(tree) if isinstance(n, ast.Assign | ast.Expr | ast.Return)]
    expected = {
        (call.lineno, call.end_lineno, call.col_offset, call.end_col_offset): call.func
        for statement in statements
        for call in ast.walk(statement)
        if isinstance(call, ast.Call)
    }
    pending, checked = [compile(tree, "<module>", "exec")], 0
    while pending:
        code = pending.pop()
        pending += [inner for inner in code.co_consts if inspect.iscode(inner)]
        names = EachNameAsText()
        frame = types.SimpleNamespace(f_code=code, f_locals=names, f_globals=names)
        for instruction in dis.get_instructions(code):
            function = expected.get(tuple(instruction.positions))
            if function and instruction.opname in ("CALL", "CALL_KW", "CALL_FUNCTION_EX"):
                frame.f_lasti = instruction.offset
                found = call_sites.running_site(frame).function(frame)
                assert (found if type(found) is str else None) == getattr(function, "id", None)
                checked += 1
    assert checked > 100


def test_a_reported_value_has_no_gradient_to_lose():
    with chainer_lite.Reporter() as reporter:
        chainer_lite.report({"loss": Variable(np.array(2.0)) * 2})
    assert math.sqrt(reporter.observation["loss"]) == 2
