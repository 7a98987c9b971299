PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
# spark-submit finds its Python, and PySpark, through PATH.
RUN := PATH="$(BIN):$$PATH" SPARK_LOCAL_IP=127.0.0.1
SUBMISSION := linear_regression.py train_linear_regression.py plot_convergence.py sparkridge data \
	readme.txt requirements.txt

.PHONY: run test lint check-install bench submission java

run: .venv/installed
	$(RUN) spark-submit train_linear_regression.py $(ARGS)

test: .venv/installed
	$(RUN) pytest $(ARGS)

lint: .venv/installed
	$(RUN) pip install --quiet ruff mypy import-linter
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports

check-install: .venv/installed
	$(RUN) bash tests/check_install.sh

bench: .venv/installed
	$(RUN) python -m benchmarks.run $(ARGS)

submission:
	@staging=$$(mktemp -d) && trap 'rm -rf "$$staging"' EXIT && \
	tar -c --exclude __pycache__ $(SUBMISSION) | tar -x -C "$$staging" && \
	(cd "$$staging" && $(PYTHON) -m zipfile -c submission.zip $(SUBMISSION)) && \
	mv "$$staging/submission.zip" . && echo "Wrote submission.zip"

java:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: run make PYTHON=python3.11")'
	@$(PYTHON) -I sparkridge/runtime/java.py

.venv/installed: requirements.txt | java
	$(PYTHON) -m venv .venv
	$(RUN) pip install --quiet -r requirements.txt
	touch $@
