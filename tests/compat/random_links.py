"""Each link's seeded values when all of its initializers are random. Real Chainer runs this too."""

import dataclasses
import inspect
import json

from tests.links.running import initial_values
from tests.links.table import Case, collect

# Chainer cannot make these random, or mixes up their initializers.
LEFT_OUT = ("BatchRenormalization", "Swish")


class RandomLinks:
    """Stands in for the package `links`."""

    def __init__(self, framework):
        self._links, self._uniform = framework.links, framework.initializers.Uniform(1)

    def __getattr__(self, name):
        link = getattr(self._links, name)
        parameters = list(inspect.signature(link.__init__).parameters)[1:]
        if name == "MLPConvolution2D":  # Chainer takes them as **kwargs
            parameters += ["conv_init", "bias_init"]

        def make(*arguments, **options):
            options |= {key: self._uniform for key in parameters[len(arguments) :] if "init" in key}
            if name == "Bilinear":
                options["initial_bias"] = (self._uniform,) * 3
            return link(*arguments, **options)

        make.from_params = getattr(link, "from_params", None)
        return make


def results(framework):
    links = RandomLinks(framework)
    cases = [
        dataclasses.replace(case, make=lambda _, make=case.make: make(links))
        for case in collect(Case)
        if case.in_chainer and not case.unlike_chainer and case.name not in LEFT_OUT
    ]
    return {
        f"{case.id} {key}": values
        for case in cases
        for key, (*_, values) in initial_values(framework, case, "float32").items()
    }


if __name__ == "__main__":
    import chainer

    print(json.dumps(results(chainer)))
