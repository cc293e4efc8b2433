# Each target builds the environment that it needs, in a folder .venv-<extra>.
PYTHON ?= python3
PYTEST = -m pytest -q -n auto $(ARGS)

.PHONY: demo test test-host-gpu lint clean
.PRECIOUS: .venv-%/ready

demo: .venv-demo/ready
	.venv-demo/bin/python examples/digits.py

test: .venv-test/ready
	.venv-test/bin/python $(PYTEST)

test-host-gpu: .venv-test-host-gpu/ready
	.venv-test-host-gpu/bin/python $(PYTEST) --gpu=host

lint: .venv-lint/ready
	.venv-lint/bin/ruff check .
	.venv-lint/bin/ruff format --check .
	.venv-lint/bin/mypy
	.venv-lint/bin/lint-imports

clean:
	rm -rf .venv-*

.venv-%/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable '.[$*]'
	touch $@
