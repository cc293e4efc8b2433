"""Each way to install gives a package that trains, outside the checkout and read-only."""

import os
import pathlib
import shutil
import subprocess
import sys
import zipfile

import pytest

pytestmark = pytest.mark.installation

ROOT = pathlib.Path(__file__).parents[1]
TRAINING = """
import pathlib, sys
import numpy as np
import chainer_lite, chainer_lite.functions as F, chainer_lite.links as L
from chainer_lite import datasets, iterators, optimizers, training

assert chainer_lite.__file__.startswith(sys.prefix)
try:
    pathlib.Path(chainer_lite.__file__).with_name("probe").touch()
except PermissionError:
    print("read-only")
np.random.seed(0)
x = np.random.randn(1024, 2).astype(np.float32)
data = datasets.TupleDataset(x, (x.prod(1) > 0).astype(np.int32))
model = L.Classifier(chainer_lite.Sequential(L.Linear(128), F.gelu, L.Linear(2)))
updater = training.StandardUpdater(
    iterators.SerialIterator(data, 256), optimizers.Adam(0.02).setup(model)
)
trainer = training.Trainer(updater, (20, "epoch"))
trainer.extend(training.extensions.ProgressBar())
trainer.extend(training.extensions.snapshot(), trigger=(20, "epoch"))
trainer.run()
assert model.accuracy > 0.9
print("compiled kernels" if "chainer_lite.kernels.cpu.native" in sys.modules else "NumPy alone")
"""


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A copy of the checkout, so that nothing that git ignores can help."""
    copy = tmp_path_factory.mktemp("checkout")
    listing = run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listing.splitlines():
        if (ROOT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], [*author, "commit", "-m", "Copy"]):
        run("git", *arguments, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def sources(checkout):
    run(sys.executable, "-m", "build", cwd=checkout)  # makes the wheel from the sdist
    (wheel,), (sdist,) = checkout.glob("dist/*.whl"), checkout.glob("dist/*.tar.gz")
    # After a name and an @, older pips take only a URL that has a host.
    return {
        "wheel": wheel.as_uri(),
        "sdist": sdist.as_uri(),
        "git": f"git+file://localhost{checkout}",
    }


def test_the_wheel_has_every_file_of_the_package_and_no_other(sources):
    files = [path for path in ROOT.glob("chainer_lite/**/*.*") if "__pycache__" not in path.parts]
    expected = {path.relative_to(ROOT).as_posix() for path in files}
    assert {"chainer_lite/py.typed", "chainer_lite/kernels/cuda/common.cuh"} < expected
    with zipfile.ZipFile(sources["wheel"].removeprefix("file://")) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_it_trains_from_a_read_only_installation(kind, sources, tmp_path):
    environment, work = tmp_path / "environment", tmp_path / "work"
    work.mkdir()
    run(sys.executable, "-m", "venv", environment)
    python = environment / "bin/python"
    # Permissions do not bind root until it gives up that power.
    as_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    home = {"HOME": str(environment if kind == "wheel" else work)}  # one has nowhere for a cache
    for extra, numba, path in [("", "off", "NumPy alone"), ("[fast]", "on", "compiled kernels")]:
        run(python, "-m", "pip", "install", f"chainer_lite{extra} @ {sources[kind]}", cwd=work)
        run("chmod", "-R", "a-w", environment)
        try:
            output = run(*as_user, python, "-W", "error", "-c", TRAINING, cwd=work, env=home)
            report = run(*as_user, python, "-m", "chainer_lite", cwd=work, env=home)
        finally:
            run("chmod", "-R", "u+w", environment)
        assert output.startswith("read-only\n")
        assert output.endswith(f"{path}\n")
        assert f"Numba: {numba}" in report


def test_compat_brings_what_chainer_brought(checkout, tmp_path):
    run(sys.executable, "-m", "venv", tmp_path)
    python = tmp_path / "bin/python"
    # Whatever the environment came with, it now has no pkg_resources.
    run(python, "-m", "pip", "install", "setuptools>=82")
    run(python, "-m", "pip", "install", ".", "./compat", cwd=checkout)
    imports = "import chainer, filelock, google.protobuf, pkg_resources, six, typing_extensions"
    output = run(python, "-c", f"{imports}; print(chainer.Variable.__module__)", cwd=tmp_path)
    assert output.startswith("chainer_lite")
