"""Command-line flags that `sparkridge` and the assignment's script share."""

import argparse


def add_header_flag(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--header", action=argparse.BooleanOptionalAction, help="whether the first row is a header (default: judged)"
    )


def add_reading_flags(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--label", metavar="COLUMN", help="a name or a position from 0 (default: the column called label)"
    )
    parser.add_argument(
        "--drop",
        nargs="+",
        action="extend",
        default=[],
        metavar="COLUMN",
        help="names, positions or patterns to leave out",
    )
    parser.add_argument(
        "--missing",
        choices=("error", "drop", "mean"),
        default="error",
        help="on a missing or unreadable cell: stop (default), drop the row, or fill in the training mean",
    )
    add_header_flag(parser)
