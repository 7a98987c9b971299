"""The `sparkridge` command. Heavy imports wait until the arguments are known, so that --help is instant."""

import argparse
import json
import shlex
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from sparkridge import __version__
from sparkridge.errors import ConvergenceWarning, UnseenLevelWarning, exit_on_error, require
from sparkridge.flags import add_column_flags, add_column_list, add_reading_flags
from sparkridge.locations import shown
from sparkridge.options import ALL_TEXT, CHOICES, USUAL_SPLIT, Applying, Options
from sparkridge.outputs import check_outputs

NOT_CONVERGED = 3
TERMS_PRINTED = 5000


class _AddCategorical(argparse.Action):
    def __call__(self, _: Any, namespace: argparse.Namespace, values: Any, flag: str | None = None) -> None:
        namespace.categorical = [*getattr(namespace, "categorical", []), *(values or [ALL_TEXT])]


def _add_fit_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="a text, Parquet or ORC file, a folder, a glob or a URI")
    parser.add_argument("--out", required=True, metavar="MODEL", help="the model file to write")
    parser.add_argument("--figure", default=None, metavar="FILE", help="also draw diagnostics to a .png, .svg or .pdf")

    columns = add_column_flags(parser)
    columns.add_argument("--weight", metavar="COLUMN", help="sample weights")
    columns.add_argument("--offset", metavar="COLUMN", help="added to the margin as it is")
    columns.add_argument("--exposure", metavar="COLUMN", help="such as years insured: its logarithm is the offset")
    columns.add_argument(
        "--categorical",
        nargs="*",
        action=_AddCategorical,
        metavar="COLUMN",
        help="categories beside the text columns; alone, also text that looks like ids or dates",
    )
    columns.add_argument(
        "--hash-bits",
        type=int,
        metavar="BITS",
        help="hash all categories into 2^BITS columns, instead of naming levels",
    )
    columns.add_argument(
        "--reference", nargs="+", action="extend", metavar="COLUMN=LEVEL", help="with lambda 0, the level held at 0"
    )
    columns.add_argument(
        "--positive", metavar="LEVEL", help="the label whose probability is predicted (default: the later)"
    )
    add_reading_flags(parser)

    model = parser.add_argument_group("model")
    model.add_argument("--loss", choices=CHOICES["loss"], help=f"default: {Options.loss}")
    model.add_argument("--power", type=float, metavar="P", help="of tweedie loss, between 1 and 2 (default: 1.5)")
    model.add_argument(
        "--reg-param",
        type=float,
        nargs="+",
        action="extend",
        metavar="L",
        help="one lambda, or several to choose among",
    )
    model.add_argument(
        "--l1-ratio", type=float, metavar="A", help="the penalty's L1 share: 0 (default) to 1, the lasso"
    )
    model.add_argument("--no-intercept", dest="intercept", action="store_false")
    model.add_argument("--standardize", action=argparse.BooleanOptionalAction, help="default: yes, unless mostly zeros")
    model.add_argument("--robust", action="store_true", help="with lambda 0, sandwich standard errors")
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
    held_out.add_argument("--group", metavar="COLUMN", help="keep the rows of each of its values together")
    held_out.add_argument("--time", metavar="COLUMN", help="a number or date: always hold out later rows")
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
    parser.add_argument(
        "--out",
        required=True,
        metavar="FILE | FOLDER/",
        help="a .csv, .tsv or .parquet file, or a folder for Parquet parts",
    )
    add_column_list(parser, "--keep", "columns to carry through")
    parser.add_argument("--label", metavar="COLUMN", help="the labels, if named otherwise than in training")
    parser.add_argument(
        "--missing", choices=CHOICES["missing"], help="drop leaves the prediction empty (default: as trained)"
    )
    add_reading_flags(parser)


def _add_show_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("--out", metavar="FILE", help="also write the table to a .csv, .tsv or .parquet file")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sparkridge", description="Linear and generalized linear models, with or without Spark."
    )
    parser.add_argument("--version", action="version", version=f"sparkridge {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    # A flag that is not given stays out of the namespace, so that Options' default applies.
    fit = commands.add_parser("fit", help="fit a model and save it", argument_default=argparse.SUPPRESS)
    predict = commands.add_parser("predict", help="apply a saved model", argument_default=argparse.SUPPRESS)
    show = commands.add_parser("show", help="print a saved model's report and coefficient table")
    for command, add_flags, run in (
        (fit, _add_fit_flags, _fit),
        (predict, _add_predict_flags, _predict),
        (show, _add_show_flags, _show),
    ):
        add_flags(command)
        command.add_argument("--json", action="store_true", default=False, help="print the report as JSON")
        command.set_defaults(run=run)
    for command in (fit, predict):
        command.add_argument("--master", metavar="URL", help="run on Spark, such as 'local[*]', yarn or sc://HOST:PORT")
    return parser


def _fit(data: str, out: str, figure: str | None, **options: Any) -> tuple[Mapping[str, Any], str]:
    from sparkridge.training.fitting import fit

    check_outputs([out, figure], [data, options.get("test")])
    if options.get("split") == []:
        options["split"] = USUAL_SPLIT
    if pairs := options.get("reference"):
        require(all("=" in pair for pair in pairs), "--reference takes COLUMN=LEVEL")
        options["reference"] = dict(pair.split("=", 1) for pair in pairs)
    if figure:
        from sparkridge.report.style import figure_format, save_figure

        figure_format(figure)
    model = fit(data, diagnostics=bool(figure), **options)
    if figure:
        save_figure(model.plot(), figure)
        del model.report["diagnostics"]  # It holds a sample of the labels, which don't belong in a model file.
    model.save(out)
    summary = model.summary(where_all=f"sparkridge show {shlex.quote(shown(out))} has all")
    return model.report, f"{summary}\nWrote {' and '.join(map(shown, filter(None, [out, figure])))}"


def _predict(model: str, data: str, out: str, **options: Any) -> tuple[Mapping[str, Any], str]:
    from sparkridge.model import load
    from sparkridge.model.applying import open_matched
    from sparkridge.model.predictions import write_predictions
    from sparkridge.report.terminal import predict_text

    check_outputs([out], [data, model], may_be_folders=True)
    fitted = load(model)
    with open_matched(data, fitted.layout, fitted.unnamed_columns, Applying(progress=True, **options)) as dataset:
        report = write_predictions(fitted, dataset, out)
    return report, f"{predict_text(fitted.loss, report)}Wrote {report['rows']:,} predictions to {shown(out)}"


def _show(model: str, out: str | None) -> tuple[Mapping[str, Any], str]:
    from sparkridge.model import load
    from sparkridge.model.writing import write_table

    check_outputs([out], [model])
    fitted = load(model)
    if out:
        write_table(fitted, out)
    text = fitted.summary(TERMS_PRINTED, "--out table.csv writes all")
    return fitted.report, f"{text}\nWrote {shown(out)}" if out else text.rstrip()


def main(argv: Sequence[str] | None = None) -> None:
    arguments = vars(_parser().parse_args(argv))
    run, as_json = arguments.pop("run"), arguments.pop("json")
    with exit_on_error(), warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.simplefilter("always", UnseenLevelWarning)
        report, text = run(**arguments)
        print(json.dumps(report, indent=2, allow_nan=False) if as_json else text)
    for warning in warned:
        print(f"warning: {warning.message}", file=sys.stderr)
    if run is _fit and report["fell_short"]:
        print(
            "error: the solver did not converge; allow more --iterations, or use a larger --reg-param", file=sys.stderr
        )
        sys.exit(NOT_CONVERGED)
