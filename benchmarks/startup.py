"""How long it takes to get going."""

import os
import statistics
import subprocess
import sys
import tempfile

import turns

_TIMED_IMPORT = "import time; t = time.perf_counter(); {}; print(time.perf_counter() - t)"


def import_ratios(statements, repeats=21):
    """The time of each statement in a new process with compiled bytecode, over NumPy's import."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}

        def seconds(statement):
            command = [sys.executable, "-c", _TIMED_IMPORT.format(statement)]
            return float(subprocess.check_output(command, env=environment))

        rounds = [list(map(seconds, [*statements, "import numpy"])) for _ in range(repeats + 1)]
    return [
        statistics.median(times[index] / times[-1] for times in rounds[1:])
        for index in range(len(statements))
    ]


def warm_up_seconds(workload):
    """The imports and the first steps, with an empty kernel cache and then with a full one."""
    with tempfile.TemporaryDirectory() as folder:
        environment = {"NUMBA_CACHE_DIR": folder, "XDG_CACHE_HOME": folder}
        options = {"side": "chainer_lite", "name": workload}
        contestant = turns.Contestant("training_step", options, environment=environment)
        return [turns.compare([contestant], turns=1)[0].warm_up_seconds for _ in range(2)]
