"""The learning curve: strength, losses and games played, against minutes."""

from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

_STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.prop_cycle": mpl.cycler(color=["#1b4f8a", "#e69f00", "#009e73", "#999999", "#cc79a7"]),
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "font.size": 9,
    "svg.fonttype": "none",
    "svg.hashsalt": "plyfleet",  # so that the same results give the same file
}
_MEASURES = {"score": "Score", "lost": "Games lost"}


def draw(results: dict[str, Any], measure: str, path: Path) -> None:
    with mpl.rc_context(_STYLE):
        figure = Figure(figsize=(10, 3.3), layout="constrained")
        figure.suptitle(results["title"], x=0.005, ha="left", fontweight="bold")
        panels = figure.subplots(1, 3, sharex=True, width_ratios=(3, 2, 2))
        _strength(panels[0], results["strength"], measure)
        _losses(panels[1], results["progress"])
        _games(panels[2], results["progress"])
        for panel in panels:
            panel.set_xlabel("minutes")
            panel.set_xlim(left=0)
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def _strength(panel: Any, points: list[dict[str, Any]], measure: str) -> None:
    minutes = [point["minutes"] for point in points]
    for name in points[0]["results"]:
        shares = [point["results"][name][measure] for point in points]
        if name == "all":
            panel.plot(minutes, shares, "o-", label="both colours", zorder=3, clip_on=False)
        else:
            panel.plot(minutes, shares, "--", label=f"as {name}", linewidth=1, clip_on=False)
    panel.set_title(_MEASURES[measure])
    panel.set_ylim(0, 1 if measure == "score" else None)
    panel.yaxis.set_major_formatter(PercentFormatter(1))
    panel.legend()


def _losses(panel: Any, progress: list[dict[str, Any]]) -> None:
    panel.set_title("Training losses")
    for name in progress[-1]["losses"]:
        known = [point for point in progress if name in point["losses"]]
        panel.plot([p["minutes"] for p in known], [p["losses"][name] for p in known], label=name)
    if progress[-1]["losses"]:
        panel.legend()


def _games(panel: Any, progress: list[dict[str, Any]]) -> None:
    panel.set_title("Self-play games")
    panel.plot([point["minutes"] for point in progress], [point["games"] for point in progress])
    panel.set_ylim(bottom=0)
    panel.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
