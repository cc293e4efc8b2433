"""Random NumPy programs that are full of views, aliases and writes."""

import numpy as np

SHAPE = (4, 6)


class Writer:
    """Writes one statement at a time, and runs it on NumPy to learn the shapes."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.x = self.random.uniform(-1, 1, SHAPE)
        if seed % 4 == 3:
            self.x = np.asfortranarray(self.x)
        self.scope = {"np": np, "x": self.x.copy("K")}
        self.names, self.lines = ["x"], []

    def choose(self, *options):
        return options[self.random.integers(len(options))]

    def array(self, ndim=None):
        names = [name for name in self.names if ndim in (None, self.scope[name].ndim)]
        return self.choose(*names or self.names)

    def shape(self, code):
        return np.shape(eval(code, self.scope))

    def part(self, length):
        start, stop = sorted(self.random.integers(length + 1, size=2))
        at = self.random.integers(-length, length)
        return self.choose(f"{at}", f"{at}", ":", "::-1", "::2", "1:", f"{start}:{stop + 1}")

    def basic(self, name):
        parts = [self.part(length) for length in self.shape(name)]
        parts = self.choose(parts, parts, parts[:1], ["...", *parts[-1:]], [*parts, "None"])
        return f"{name}[{', '.join(parts) or '...'}]"

    def integers(self, length):
        return str(self.random.integers(-length, length, 3).tolist())

    def advanced(self, name):
        shape = self.shape(name)
        mask = f"np.array({(self.random.random(shape[-1]) < 0.5).tolist()})"
        return self.choose(
            self.integers(shape[0]),
            f"..., {self.integers(shape[-1])}",
            f"..., {mask}",
            ", ".join(map(self.integers, shape)),
        )

    def value(self, shape):
        """Something that depends on the arrays so far, and broadcasts to a shape."""
        fitting = [name for name in self.names if self.shape(name) == shape]
        a, b = self.array(), self.array()
        element = f"{b}.flat[{self.random.integers(self.scope[b].size)}]"
        places = f"np.arange({np.prod(shape, dtype=int)}).reshape({shape}) % {a}.size"
        same = self.choose(*fitting, f"{a}.flatten()[{places}]")
        return self.choose(same, f"np.sin({same})", f"np.cos({same} * {element})", element, "0.25")

    def view(self):
        a = self.array()
        return self.choose(
            *[self.basic(a)] * 4,
            *(a, f"{a}.T", f"{a}.ravel()", f"{a}.reshape(-1, 2)", f"{a}.reshape(2, -1, order='F')"),
            *(f"np.flip({a})", f"np.array_split({a}, 2)[0]", f"np.asarray({a})", f"{a}.real"),
            *(f"np.swapaxes({a}, 0, -1)", f"np.squeeze({a})", f"np.atleast_2d({a})"),
            f"np.einsum('ii->i', {a}[:2, :2])",
        )

    def new(self):
        a = self.array()
        return self.choose(
            *(f"{a}.copy()", f"np.copy({a})", f"np.array({a})", f"+{a}", f"np.tanh({a})"),
            *(f"{a} * {self.value(self.shape(a))}", f"np.zeros({self.shape(a)})"),
            *(f"np.ones_like({a})", f"{a}[{self.advanced(a)}].copy()", f"{a}.astype(float)"),
            f"np.array([{self.value(())}, 2, {self.value(())}])",
        )

    def write(self):
        a = self.array()
        window, index = self.basic(a), self.advanced(a)
        target = self.choose(window, window, f"{a}[{index}]")
        value, whole = self.value(self.shape(target)), self.value(self.shape(a))
        ufunc = self.choose("add", "subtract", "multiply")
        return self.choose(
            *[f"{target} = {value}"] * 4,
            *[f"{target} {self.choose('+=', '-=', '*=')} {value}"] * 3,
            f"{a} {self.choose('+=', '-=', '*=')} {whole}",
            f"{a}[{a} > 0.3] = {self.value(())}",
            f"{a}[...] = np.flip({a})",
            f"{a}[0], {a}[-1] = {a}[-1], {a}[0]",
            f"np.{ufunc}({a}, {whole}, out={a})",
            f"np.sin({a}, out={a}, where={a} < 0.3)",
            f"np.{ufunc}.at({a}, np.s_[{index}], {self.value(self.shape(f'{a}[{index}]'))})",
            f"{a}.fill({self.value(())})",
            f"np.fill_diagonal({self.array(2)}, {self.value(())})",
            f"np.copyto({a}, {whole})",
            f"{a}.flat[::3] = {self.value(())}",
            f"{a}.put([0, -1], {self.value((2,))})",
        )

    def add_statement(self):
        kind, name = self.choose(self.view, self.view, self.new, *[self.write] * 4), None
        try:
            line = kind()
            if kind != self.write:
                result = eval(line, self.scope)
                if not (np.size(result) and np.ndim(result)):
                    return
                name = f"a{len(self.names)}"
                line = f"{name} = {line}"
            exec(line, self.scope)
        except (IndexError, ValueError):  # NumPy refuses it, before it has written anything
            return
        self.lines.append(line)
        self.names += [name] * bool(name)


def random_program(seed, length=14):
    """The source of a function `f(x)` that gives one number, and an argument for it."""
    writer = Writer(seed)
    while len(writer.lines) < length:
        writer.add_statement()
    terms = [
        f"np.sum(np.sin({name} + np.arange({name}.size).reshape({name}.shape)))"
        for name in writer.names
    ]
    return "\n    ".join(["def f(x):", *writer.lines, f"return {' + '.join(terms)}"]), writer.x
