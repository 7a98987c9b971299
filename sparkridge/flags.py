"""Command-line flags that `sparkridge` and the assignment's script share. One that is not given sets nothing."""

import argparse

from sparkridge.options import CHOICES, Options

SHARED_FLAGS = ("header", "separator", "decimal", "encoding", "index_base", "label", "features", "drop", "missing")


def add_column_list(group: argparse._ActionsContainer, flag: str, meaning: str) -> None:
    group.add_argument(flag, nargs="+", action="extend", metavar="COLUMN", help=meaning)


def add_reading_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading", argument_default=argparse.SUPPRESS)
    group.add_argument(
        "--header", action=argparse.BooleanOptionalAction, help="whether the first row is a header (default: judged)"
    )
    group.add_argument("--separator", metavar="C", help="between cells, such as ';' or tab (default: judged)")
    group.add_argument("--decimal", choices=CHOICES["decimal"], metavar=". | ,", help="the mark (default: judged)")
    group.add_argument("--encoding", metavar="NAME", help=f"such as cp1252 or utf-16 (default: {Options.encoding})")
    group.add_argument("--index-base", type=int, choices=CHOICES["index_base"], help="LIBSVM's first index")


def add_column_flags(parser: argparse.ArgumentParser) -> argparse._ActionsContainer:
    group = parser.add_argument_group("columns", argument_default=argparse.SUPPRESS)
    group.add_argument("--label", metavar="COLUMN", help="a name or a position from 0 (default: label)")
    add_column_list(group, "--features", "names, positions or patterns to use (default: all other columns)")
    add_column_list(group, "--drop", "names, positions or patterns to leave out")
    group.add_argument(
        "--missing",
        choices=CHOICES["missing"],
        help="on a missing cell: stop (default), drop the row, or fill in the training mean",
    )
    return group
