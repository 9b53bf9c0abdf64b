"""The command line's options for KataGo's nets and configs. `--help` imports this, so it must stay light."""

import re
from pathlib import Path

import click


def _board(context: click.Context, option: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text and not re.fullmatch(r"[0-9]{1,3}([xX][0-9]{1,3})?", text):
        raise click.BadParameter("write it like 19, or 9x13.")
    sides = [int(side) for side in text.lower().split("x")] if text else []
    return (sides[0], sides[-1]) if sides else None


GRAPH = (
    click.option("--board", metavar="N", callback=_board, help="KataGo: the board size, such as 19 or 9x13."),
    click.option("--masked/--exact", default=None, help="KataGo: allow smaller boards, or not (the default)."),
    click.option("--scale8/--skip-scale8", default=None, help="KataGo: its guard against FP16 overflow."),
    click.option("--nhwc/--nchw", default=None, help="KataGo: a transformer's layout."),
    click.option("--blocks", type=click.IntRange(1), metavar="N", help="KataGo: only the first N blocks."),
)
CONFIG = (
    click.option(
        "--config", multiple=True, type=click.Path(path_type=Path), help="Take the settings from this KataGo config."
    ),
    click.option("--override-config", multiple=True, metavar="KEY=VALUE,...", help="As in KataGo."),
    click.option(
        "--katago-command",
        type=click.Choice(["gtp", "benchmark", "analysis"]),
        default="gtp",
        help="Whose defaults apply.",
    ),
)
