"""A report, drawn for a terminal."""

from collections.abc import Sequence

from rich.console import Group
from rich.table import Table
from rich.text import Text

from workers.process.logs import printable
from workers.report.observer import Report
from workers.report.ratings import RatedPlayer, rated_versions
from workers.report.text import facts, format_elo

_BARS = "▁▂▃▄▅▆▇█"
_CURVE_WIDTH = 48


def draw(report: Report, versions_shown: int) -> Group:
    """`versions_shown`: how many of the newest rated versions get a row."""
    now = report.snapshot
    page = Table.grid(padding=(0, 2))
    page.add_column(style="cyan", no_wrap=True, min_width=10)
    page.add_column(overflow="fold")
    for problem in report.problems:  # first, since a short terminal loses the last lines
        page.add_row(Text("problem", "bold red"), Text(printable(problem), "red"))
    for label, text in facts(report):
        page.add_row(label, Text(text))
    if len(versions := rated_versions(now.ratings)) > 1:
        page.add_row("Elo curve", _curve(versions))
    if versions:
        page.add_row("ratings", _ratings(versions[-versions_shown:]))
    game = f" (plays {now.game})" if now.game not in (None, now.model) else ""
    return Group(Text(printable(now.model + game), "bold"), page)


def _curve(versions: Sequence[RatedPlayer]) -> Text:
    points = min(len(versions), _CURVE_WIDTH)
    elos = [versions[i * (len(versions) - 1) // (points - 1)].elo for i in range(points)]
    low, span = min(elos), max(elos) - min(elos) or 1
    bars = "".join(_BARS[round((elo - low) / span * (len(_BARS) - 1))] for elo in elos)
    return Text.assemble(f"{elos[0]:.0f} ", (bars, "green"), f" {elos[-1]:.0f}")


def _ratings(ratings: Sequence[RatedPlayer]) -> Table:
    sides = list(dict.fromkeys(side for rating in ratings for side in rating.by_side))
    table = Table(box=None, pad_edge=False, header_style="dim")
    for heading in ("version", "Elo", "games", *(f"{side} W-D-L" for side in sides)):
        table.add_column(Text(printable(heading)), justify="right")
    for rating in ratings:
        scores = ("-".join(map(str, rating.by_side.get(side, {}).values())) for side in sides)
        table.add_row(str(rating.version), format_elo(rating), f"{rating.games:,}", *scores)
    return table
