#!/usr/bin/env bash
# Install a built wheel and a git URL, and use each away from the checkout. The dependencies come from the
# environment on PATH. This is not a pytest test because building needs the package index.
set -euo pipefail
checkout=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

git clone --quiet "$checkout" "$scratch/source"
pip wheel --quiet --no-deps --wheel-dir "$scratch" "$scratch/source"
cd "$scratch"
python -m zipfile -e sparkridge-*.whl unpacked
if grep -E '^Requires-Dist: (pytest|hypothesis|pypdf|polars|statsmodels)' unpacked/*.dist-info/METADATA; then
    exit 1
fi
for origin in "git+file://$checkout" "$scratch"/sparkridge-*.whl; do
    rm -rf site
    pip install --quiet --no-deps --target site "$origin"
    export PYTHONPATH=$scratch/site
    python -c "import linear_regression, sparkridge.ml; assert linear_regression.__file__.startswith('$scratch')"
    site/bin/sparkridge fit site/sparkridge/sample_data/train.parquet --out model >/dev/null
    site/bin/sparkridge predict model site/sparkridge/sample_data/test.parquet --out predictions.csv
    python -m train_linear_regression >/dev/null
    test -s results/report.pdf
    rm -r results
done
