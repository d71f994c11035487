"""Rows a second: a panel for each case, and a bar for each server."""

from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

from benchmarks.serving.compare import LOADS, MODELS
from benchmarks.serving.tables import NAMES, contenders, number

_OURS, _THEIRS = "#1b4f8a", "#b4b9c0"
_STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.bottom": False,
    "axes.edgecolor": "#999999",
    "axes.titlelocation": "left",
    "axes.titlesize": 9,
    "font.size": 9,
    "ytick.left": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "plyfleet",  # so that the same results give the same file
}


def draw(cases: list[dict], path: Path) -> None:
    models, loads = (list(dict.fromkeys(case[key] for case in cases)) for key in ("model", "load"))
    with mpl.rc_context(_STYLE):
        figure = Figure(
            figsize=(1.2 + 2.2 * len(loads), 0.4 + 1.6 * len(models)), layout="constrained"
        )
        figure.suptitle("Rows a second", x=0.005, ha="left", fontweight="bold")
        panels = figure.subplots(len(models), len(loads), sharey=True, squeeze=False)
        for case in cases:
            panel = panels[models.index(case["model"]), loads.index(case["load"])]
            results = {name: r for name, r in contenders(case).items() if name != "gateway"}
            rates = [result["rows_per_second"] for result in results.values()]
            colours = [_OURS if name == "plyfleet" else _THEIRS for name in results]
            bars = panel.barh([NAMES[name] for name in results], rates, 0.7, color=colours)
            panel.bar_label(bars, list(map(number, rates)), padding=3)
            panel.set(title=LOADS[case["load"]].title, xticks=[])
            panel.margins(x=0.4)
        for model, row in zip(models, panels, strict=True):
            row[0].set_ylabel(MODELS[model], fontweight="bold")
        panels[0, 0].invert_yaxis()
        figure.savefig(path, metadata={"Date": None, "Creator": None})
