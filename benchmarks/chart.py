"""`python -m benchmarks.chart docs/speed.svg` draws the README's chart from the latest races."""

import argparse
import json
from typing import NamedTuple

import matplotlib.pyplot as plt

from benchmarks.harness import result_file


class Panel(NamedTuple):
    heading: str
    suite: str
    race: str  # its title


PANELS = (
    Panel(
        "Photos a second, cropped at random", "images", "A random resized crop to 224, and a flip"
    ),
    Panel("Tar samples a second, shuffled", "files", "4,000 shuffled tar samples of 110 kB"),
    Panel("Tokens a second, packed and shuffled", "text", "Packed, shuffled batches of 8, 'split'"),
    Panel("Rows of 3 KB a second, shuffled", "feeding", "Rows of 3 KB: 50,000 rows, batch 256"),
)


def short(rate: float) -> str:
    scale, suffix = (1e6, " M") if rate >= 1e6 else (1e3, " k") if rate >= 1e4 else (1, "")
    value = rate / scale
    return (f"{value:,.0f}" if value >= 100 else f"{value:#.3g}") + suffix


def rates_of(panel: Panel) -> dict[str, float]:
    """Of sdbs, only the plain pipeline is drawn."""
    path = result_file(panel.race)
    if not path.exists():
        raise SystemExit(f"no result of {panel.race!r}: run `make bench ARGS={panel.suite}`")
    rates = json.loads(path.read_text())
    return {name: rate for name, rate in rates.items() if not name.startswith("sdbs, ")}


def draw(path: str) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "font.size": 9})
    figure, grid = plt.subplots(2, 2, figsize=(10, 5), layout="constrained")
    for axes, panel in zip(grid.flat, PANELS, strict=True):
        names, rates = zip(*sorted(rates_of(panel).items(), key=lambda one: one[1]), strict=True)
        colours = ["tab:blue" if name == "sdbs" else "0.75" for name in names]
        bars = axes.barh(names, rates, color=colours)
        axes.bar_label(bars, list(map(short, rates)), padding=3)
        axes.set(xlim=(0, 1.25 * rates[-1]), xticks=[])
        axes.set_title(panel.heading, loc="left", fontweight="bold", fontsize=9)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Draw the README's chart.")
    parser.add_argument("path", help="of the picture to write")
    draw(parser.parse_args().path)
