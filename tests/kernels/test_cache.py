"""The kernel cache gives the code that a compilation would give, or none."""

import importlib
import linecache
import os
import pathlib
import pkgutil
import shutil
import subprocess
import sys
import types

import numpy as np
import pytest

import chainer_lite

numba = pytest.importorskip("numba")

from chainer_lite.kernels.cpu.native import caching, fingerprints, simd  # noqa: E402
from chainer_lite.kernels.cpu.native.launching import NativeKernel  # noqa: E402

SOURCE = """
def shift(x):
    return helper(x) + OFFSET
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "chainer_lite" / "kernels"


def double(x):
    return 2 * x


def triple(x):
    return 3 * x


def run(x, helper=double, offset=1):
    """What a new process would get: the result, and whether it had to compile."""
    function = caching.function_from_source(SOURCE, "shift")
    kernel = caching.cached_kernel(function, function, helper=numba.njit(helper), OFFSET=offset)
    return kernel(x), "compiled" if kernel.stats.cache_misses else "loaded"


def files(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def test_each_signature_has_a_file_of_its_own(folder):
    assert [run(2), run(0.25)] == [(5, "compiled"), (1.5, "compiled")]
    assert [run(0.25), run(2)] == [(1.5, "loaded"), (5, "loaded")]
    assert len(files(folder)) == 2


def flipped(content, position):
    return content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :]


DAMAGE = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[:-1],
    "zeros": lambda content: bytes(len(content)),
    "a bit of the checksum": lambda content: flipped(content, 0),
    "a bit of the code": lambda content: flipped(content, len(content) // 8),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_rebuilt(damage, folder):
    run(2)
    (path,) = files(folder)
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert [run(2), run(2)] == [(5, "compiled"), (5, "loaded")]


def test_files_that_were_swapped_are_rebuilt(folder):
    run(2), run(0.25)
    paths = files(folder)
    for path, content in zip(paths, [path.read_bytes() for path in paths[::-1]], strict=True):
        path.write_bytes(content)
    assert [run(2), run(0.25)] == [(5, "compiled"), (1.5, "compiled")]


def test_a_change_to_a_callee_or_a_constant_is_noticed():
    assert run(2) == (5, "compiled")
    assert run(2, helper=triple) == (7, "compiled")
    assert run(2, offset=10) == (14, "compiled")
    assert run(2) == (5, "loaded")


def test_what_a_callee_uses_is_part_of_the_fingerprint():
    def variant(scale=2, default=0, cell=0, **options):
        def callee(x, y=default):
            return [x * SCALE + y + cell for _ in range(2)]  # noqa: F821

        copy = types.FunctionType(
            callee.__code__, {"SCALE": scale}, None, callee.__defaults__, callee.__closure__
        )
        return fingerprints.of_function(numba.njit(copy, **options))

    assert variant() == variant()
    others = [
        *[variant(scale) for scale in (2.0, np.float32(2), 0.0, -0.0, np.sin, np.cos)],
        *[variant(scale) for scale in (simd.broadcast, simd.lane_sum)],
        variant(default=1),
        variant(cell=1),
        variant(fastmath={"reassoc"}),
    ]
    assert len({variant(), *others}) == 1 + len(others)
    with pytest.raises(TypeError, match="could not see a change"):
        variant(np.ones(3))


def test_every_kernel_has_a_fingerprint():
    bodies = set()
    for info in pkgutil.walk_packages(chainer_lite.kernels.__path__, "chainer_lite.kernels."):
        if "numba" in info.name or ".native." in info.name:
            values = vars(importlib.import_module(info.name)).values()
            bodies |= {value.body.subroutine[0] for value in values if type(value) is NativeKernel}
    assert len(set(map(fingerprints.of_function, bodies))) == len(bodies) > 15


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (numba, "__version__", "0.0"),
        (numba.config, "CPU_NAME", "another"),
        (numba.config, "LOOP_VECTORIZE", 0),
        (numba.core.codegen.JITCPUCodegen, "magic_tuple", lambda self: ("another", "processor")),
        (caching, "VECTOR_BYTES", 16),
    ],
)
def test_another_toolchains_code_is_not_used(owner, name, value, monkeypatch, folder):
    run(2)
    (old,) = files(folder)
    monkeypatch.setattr(owner, name, value)
    assert run(2) == (5, "compiled")
    (new,) = set(files(folder)) - {old}
    shutil.copy(old, new)
    assert run(2) == (5, "compiled")


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
def test_a_full_disk_only_stops_the_caching(folder):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        result = run(2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result == (5, "compiled")
    assert files(folder) == []


def test_numbas_cache_folder_comes_first(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "numba"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "numba"))
    run(2)
    assert (len(files(tmp_path / "numba")), files(folder)) == (1, [])


def test_tracebacks_can_show_generated_source():
    code = caching.function_from_source(SOURCE, "shift").__code__
    linecache.checkcache()
    assert linecache.getline(code.co_filename, code.co_firstlineno) == "def shift(x):\n"


def start(source, *arguments, **options):
    command = [sys.executable, "-W", "error", "-c", source, *map(str, arguments)]
    environment = os.environ | {"CHAINER_USE_NUMBA": "auto", "PYTHONDONTWRITEBYTECODE": "1"}
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True, **options)


def output(process):
    text, _ = process.communicate(timeout=300)
    assert process.returncode == 0
    return text.split()


SOFTMAX = """
import sys, numpy as np, chainer_lite.functions as F
from numba.core import event
with event.install_recorder("numba:compile") as recorder:
    for dtype in sys.argv[1:]:
        x = np.random.default_rng(0).random((300, 300), dtype)
        expected = np.exp(x) / np.exp(x).sum(1, keepdims=True)
        np.testing.assert_allclose(F.softmax(x).array, expected, 1e-5)
print("compiled" if recorder.buffer else "loaded")
"""


def test_processes_that_compile_at_once_leave_a_right_and_whole_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    processes = [start(SOFTMAX, dtype) for dtype in ("float32", "float64")]
    assert list(map(output, processes)) == [["compiled"]] * 2
    assert output(start(SOFTMAX, "float64", "float32")) == ["loaded"]
    # No draft is left, and no kernel has used Numba's own cache, which would have an index.
    assert {path.suffix for path in files(tmp_path)} == {".nbc"}


LANES = """
import pathlib, sys
from chainer_lite.kernels.cpu.native import caching, simd
if sys.argv[1:]:
    path = pathlib.Path(simd.__file__)
    path.write_text(path.read_text() + sys.argv[1])
def lanes():
    return vectors_lane_count(vectors_broadcast(0.0))
names = {"vectors_lane_count": simd.lane_count, "vectors_broadcast": simd.broadcast}
print(caching.cached_kernel(lanes, lanes, **names)())
"""
HALVED = (
    "\ndef vector_of(element): return ir.VectorType(element, VECTOR_BYTES * 4 // bits(element))"
)


@pytest.mark.parametrize("is_cached", [False, True])
def test_an_upgrade_under_a_running_process_leaves_no_old_code(is_cached, tmp_path):
    package = pathlib.Path(chainer_lite.__file__).parent
    shutil.copytree(package, tmp_path / "copy" / package.name)
    lanes = simd.VECTOR_BYTES // 8
    if is_cached:
        assert output(start(LANES, cwd=tmp_path / "copy")) == [str(lanes)]
    assert output(start(LANES, HALVED, cwd=tmp_path / "copy")) == [str(lanes)]
    assert output(start(LANES, cwd=tmp_path / "copy")) == [str(lanes // 2)]


ON_A_TERMINAL = """
import io, sys, numpy as np, chainer_lite.functions as F
sys.stderr = io.StringIO()
sys.stderr.isatty = lambda: sys.argv[1] == "terminal"
F.relu(np.ones((300, 300), "f")), F.relu(np.ones((300, 300), "d"))
print(sys.stderr.getvalue().count("compiling CPU kernels"))
"""


def test_a_terminal_is_told_once_why_it_waits(folder):
    assert output(start(ON_A_TERMINAL, "file")) == ["0"]
    assert output(start(ON_A_TERMINAL, "terminal")) == ["0"]
    for path in files(folder):
        if path.name.startswith("relu"):
            path.unlink()
    assert output(start(ON_A_TERMINAL, "terminal")) == ["1"]


TRAINING = """
import numpy as np, chainer_lite as c, chainer_lite.functions as F, chainer_lite.links as L
from numba.core import event
model = c.Sequential(
    L.Convolution2D(3, 48, 5), L.BatchNormalization(48), F.relu, L.Convolution2D(48, 40, 3), F.gelu,
    lambda h: F.max_pooling_2d(h, 3), L.Linear(300),
)
optimizer = c.optimizers.Adam().setup(model)
with event.install_recorder("numba:run_pass") as recorder:
    scores = model(np.ones((16, 3, 33, 29), "f"))
    optimizer.update(F.softmax_cross_entropy, scores, np.arange(16, dtype="i"))
print(len(recorder.buffer))
"""


def warm_up(*dtypes):
    command = [sys.executable, "-W", "error", "-m", "chainer_lite", "--warm-up", *dtypes]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


def test_after_the_warm_up_another_model_compiles_nothing(folder):
    result = warm_up()
    assert (result.returncode, result.stdout) == (0, f"The kernels are in {folder}.\n")
    assert output(start(TRAINING)) == ["0"]


def test_a_warm_up_that_cannot_keep_its_work_fails(folder):
    folder.parent.touch()
    result = warm_up()
    assert result.returncode == 1
    assert "the cache cannot be written" in result.stderr
