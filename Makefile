# Each target builds the environment that it needs, in a folder .venv-<extra>.
PYTHON ?= python3
PYTEST = -m pytest -q -n auto $(ARGS)
# Many tests start interpreters, and each would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-host-gpu test-chainer test-ecosystem test-pretrained test-installation
.PHONY: test-oldest lint docs benchmark clean
.PRECIOUS: .venv-%/ready

demo: .venv-demo/ready
	.venv-demo/bin/python examples/digits.py

test: .venv-test/ready
	.venv-test/bin/python $(PYTEST)

test-host-gpu: .venv-test-host-gpu/ready
	.venv-test-host-gpu/bin/python $(PYTEST) --gpu=host

test-chainer: .venv-test/ready .venv-chainer/ready
	.venv-test/bin/python $(PYTEST) --chainer=.venv-chainer/bin/python

test-ecosystem: .venv-ecosystem/ready .venv-chainer/ready
	.venv-ecosystem/bin/python $(PYTEST) --ecosystem --chainer=.venv-chainer/bin/python

test-pretrained: .venv-test-pretrained/ready
	.venv-test-pretrained/bin/python -m pytest -q $(ARGS) --pretrained tests/pretrained

test-installation: .venv-test/ready
	.venv-test/bin/python -m pytest -q $(ARGS) --installation tests/test_installation.py

test-oldest: .venv-oldest/ready
	.venv-oldest/bin/python $(PYTEST)

docs: .venv-docs/ready
	.venv-docs/bin/mkdocs build --strict

lint: .venv-lint/ready
	.venv-lint/bin/ruff check .
	.venv-lint/bin/ruff format --check .
	.venv-lint/bin/mypy
	.venv-lint/bin/lint-imports

benchmark: .venv-benchmark/ready .venv-chainer/ready
	.venv-benchmark/bin/python benchmarks/run.py --chainer=.venv-chainer/bin/python $(ARGS)

clean:
	rm -rf .venv-*

# Real Chainer builds and imports only on Python 3.11 or older, with an old NumPy and setuptools.
.venv-chainer/ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet numpy==1.23.5 'scipy<1.11' 'setuptools<66' 'protobuf<4' \
		wheel h5py mock pillow 'pytest<8'
	$(@D)/bin/python -m pip install --quiet --no-build-isolation chainer==7.8.1 chainercv2==0.0.62
	touch $@

# Packages that were written for Chainer. pip counts their dependency on it as met by ./compat.
.venv-ecosystem/ready: pyproject.toml compat/pyproject.toml $(wildcard compat/*/*.py)
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable '.[test]' ./compat
	$(@D)/bin/python -m pip install --quiet \
		chainercv2==0.0.62 chainerrl==0.8.0 chainer-chemistry==0.7.1 gym==0.22.0 'numpy<2.4'
	touch $@

# The oldest versions that pyproject.toml allows.
.venv-oldest/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable '.[test]' \
		numpy==2.0.0 scipy==1.13.0 tqdm==4.66.2 numba==0.61.0 h5py==3.12.1
	touch $@

.venv-%/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable '.[$*]'
	touch $@
