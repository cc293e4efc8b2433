"""A tracer that checks what `compile` trusts the package to do."""

import gc
import types

from chainer_lite import Variable
from chainer_lite.backends.arrays import is_array
from chainer_lite.backends.tracers import TraceHooks, paused, tracing_with
from chainer_lite.tracing.numpy_calls import leaves
from chainer_lite.tracing.proxy import ArrayProxy, without_proxies


class Audit(TraceHooks):
    """Finds writes to a kernel's result outside kernels, and proxies that stay in a graph."""

    def __init__(self):
        self._contents = {}  # by id, with the array, which keeps the id its own

    def _note(self, arrays):
        self._contents |= {id(x): (x, x.tobytes()) for x in arrays}

    def _verify(self, arrays, where):
        for x in arrays:
            _, contents = self._contents.get(id(x), (x, None))
            assert contents in (None, x.tobytes()), f"written outside a kernel, before {where}"

    def kernel(self, function, arguments):
        arguments = without_proxies(arguments)
        given = list(filter(is_array, leaves(arguments)))
        self._verify(given, function.__name__)
        before = [x.tobytes() for x in given]
        with paused():
            result = function(*arguments)
        if before != [x.tobytes() for x in given]:  # its views have changed too
            self._note([x for x, _ in self._contents.values()])
        self._note(filter(is_array, leaves(result)))
        return result

    def proxy(self, array, is_scalar=False):
        self._note([array])
        return ArrayProxy(array, is_scalar)

    def check(self, results):
        """Nothing was written since, and no Variable among the results leads to a proxy."""
        self._verify([x for x, _ in self._contents.values()], "the end")
        pending, seen = [y for y in leaves(results) if isinstance(y, Variable)], set()
        while pending:
            value = pending.pop()
            assert type(value) is not ArrayProxy, "a proxy stays in the graph"
            if id(value) not in seen and not isinstance(value, type | types.ModuleType):
                seen.add(id(value))
                is_function = isinstance(value, types.FunctionType)
                pending += (value.__closure__ or ()) if is_function else gc.get_referents(value)


def auditing():
    return tracing_with(Audit())
