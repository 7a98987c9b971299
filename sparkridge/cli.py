"""The `sparkridge` command. Heavy imports wait until the arguments are known, so that --help is instant."""

import argparse
import json
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from sparkridge import __version__
from sparkridge.errors import ConvergenceWarning, exit_on_error
from sparkridge.flags import add_column_flags, add_column_list, add_reading_flags
from sparkridge.locations import shown
from sparkridge.options import ALL_TEXT, CHOICES, USUAL_SPLIT, Applying, Options
from sparkridge.outputs import check_outputs

NOT_CONVERGED = 3


class _AddCategorical(argparse.Action):
    def __call__(self, _: Any, namespace: argparse.Namespace, values: Any, flag: str | None = None) -> None:
        namespace.categorical = [*getattr(namespace, "categorical", []), *(values or [ALL_TEXT])]


def _add_fit_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="a text, Parquet or ORC file, a folder, a glob or a URI")
    parser.add_argument("--out", required=True, metavar="MODEL", help="the model file to write")
    parser.add_argument("--figure", default=None, metavar="FILE", help="also draw diagnostics to a .png, .svg or .pdf")

    columns = add_column_flags(parser)
    columns.add_argument("--weight", metavar="COLUMN", help="sample weights")
    columns.add_argument(
        "--categorical",
        nargs="*",
        action=_AddCategorical,
        metavar="COLUMN",
        help="names or patterns such as 'C*' to hash; alone, all text columns",
    )
    columns.add_argument(
        "--hash-bits", type=int, metavar="BITS", help=f"categories share 2^BITS columns (default: {Options.hash_bits})"
    )
    add_reading_flags(parser)

    model = parser.add_argument_group("model")
    model.add_argument("--loss", choices=CHOICES["loss"], help=f"default: {Options.loss}")
    model.add_argument(
        "--reg-param",
        type=float,
        nargs="+",
        action="extend",
        metavar="L",
        help="one lambda, or several to choose among",
    )
    model.add_argument("--no-intercept", dest="intercept", action="store_false")
    model.add_argument("--standardize", action=argparse.BooleanOptionalAction, help="default: yes, unless mostly zeros")
    model.add_argument("--quadratic", action="store_true", help="add the squares and pairwise products")
    model.add_argument("--rank", type=int, metavar="K", help="fit on the top K principal directions")

    held_out = parser.add_argument_group("held-out rows")
    held_out.add_argument("--folds", type=int, metavar="K", help=f"for cross-validation (default: {Options.folds})")
    held_out.add_argument(
        "--split",
        type=float,
        nargs="*",
        metavar="SHARE",
        help=f"train, validation and test shares instead (alone: {' '.join(map(str, USUAL_SPLIT))})",
    )
    held_out.add_argument("--test", metavar="DATA", help="a separate test set")
    held_out.add_argument("--seed", type=int, help=f"default: {Options.seed}")

    solving = parser.add_argument_group("solving")
    solving.add_argument(
        "--solver", choices=CHOICES["solver"], help="default: auto; gd, divide and local are approximate"
    )
    solving.add_argument("--engine", choices=CHOICES["engine"], help="default: auto")
    solving.add_argument("--tolerance", type=float, help=f"on the scaled gradient (default: {Options.tolerance})")
    solving.add_argument("--iterations", type=int, metavar="N", help="the most iterations, or rounds of local updates")
    solving.add_argument("--step", type=float, help="for gd and local (default: from the data)")


def _add_predict_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("data", metavar="DATA")
    parser.add_argument("--out", required=True, metavar="FILE", help="a .csv, .tsv or .parquet file")
    add_column_list(parser, "--keep", "columns to carry through")
    parser.add_argument("--label", metavar="COLUMN", help="the labels, if named otherwise than in training")
    parser.add_argument(
        "--missing", choices=CHOICES["missing"], help="drop leaves the prediction empty (default: as trained)"
    )
    add_reading_flags(parser)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sparkridge", description="Ridge and logistic regression, with or without Spark."
    )
    parser.add_argument("--version", action="version", version=f"sparkridge {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    # A flag that is not given stays out of the namespace, so that Options' default applies.
    fit = commands.add_parser("fit", help="fit a model and save it", argument_default=argparse.SUPPRESS)
    predict = commands.add_parser("predict", help="apply a saved model", argument_default=argparse.SUPPRESS)
    for command, add_flags, run in ((fit, _add_fit_flags, _fit), (predict, _add_predict_flags, _predict)):
        add_flags(command)
        command.add_argument("--master", default=None, metavar="URL", help="run on Spark, such as 'local[*]' or yarn")
        command.add_argument("--json", action="store_true", default=False, help="print the report as JSON")
        command.set_defaults(run=run)
    return parser


def _fit(data: str, out: str, figure: str | None, **options: Any) -> tuple[dict[str, Any], str]:
    from sparkridge.report.terminal import fit_text
    from sparkridge.training.fitting import fit

    check_outputs([out, figure], [data, options.get("test")])
    if options.get("split") == []:
        options["split"] = USUAL_SPLIT
    if figure:
        from sparkridge.report.diagnostics import diagnostics_figure
        from sparkridge.report.style import figure_format, save_figure

        figure_format(figure)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = fit(data, diagnostics=bool(figure), **options)
    if figure:
        save_figure(diagnostics_figure(model.report), figure)
        del model.report["diagnostics"]  # It holds a sample of the labels, which don't belong in a model file.
    model.save(out)
    return model.report, f"{fit_text(model.report)}\nWrote {' and '.join(map(shown, filter(None, [out, figure])))}"


def _predict(model: str, data: str, out: str, **options: Any) -> tuple[dict[str, Any], str]:
    from sparkridge.model import load
    from sparkridge.model.applying import open_matched
    from sparkridge.model.predictions import write_predictions
    from sparkridge.report.terminal import predict_text

    check_outputs([out], [data, model])
    fitted = load(model)
    with open_matched(data, fitted.layout, fitted.unnamed_columns, Applying(progress=True, **options)) as dataset:
        report = write_predictions(fitted, dataset, out)
    return report, f"{predict_text(report)}Wrote {report['rows']:,} predictions to {shown(out)}"


def main(argv: Sequence[str] | None = None) -> None:
    arguments = vars(_parser().parse_args(argv))
    run, as_json = arguments.pop("run"), arguments.pop("json")
    with exit_on_error():
        report, text = run(**arguments)
        print(json.dumps(report, indent=2, allow_nan=False) if as_json else text)
    if report.get("fell_short"):
        print(
            "error: the solver did not converge; allow more --iterations, or use a larger --reg-param", file=sys.stderr
        )
        sys.exit(NOT_CONVERGED)
