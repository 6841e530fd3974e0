"""Training curves."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from partwhole.drawing.canvas import png


def curves(
    history: Sequence[Mapping[str, float]], other_title: str = "", lines: Mapping[str, Sequence[float]] | None = None
) -> bytes:
    """The loss in `history`, the rows of metrics.jsonl, beside a panel of `lines` with a value for each row."""
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    loss, other = figure.subplots(1, 2)
    epochs = [row["epoch"] for row in history]
    for split, style in (("train", ".--"), ("validation", ".-")):
        if f"{split}_loss" in history[0]:
            loss.plot(epochs, [row[f"{split}_loss"] for row in history], style, label=split)
    for label, values in (lines or {}).items():
        other.plot(epochs, values, ".-" if label == "validation" else ".--", label=label)
    for axes, title in ((loss, "Loss"), (other, other_title)):
        values = [value for line in axes.lines for value in line.get_xydata()[:, 1]]
        if not values:
            axes.axis("off")
            continue
        axes.set(title=title, xlabel="Epoch")
        if max(values) > 10 * min(values) > 0:
            axes.set_yscale("log")
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
            axes.yaxis.set_minor_formatter(NullFormatter())
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
    return png(figure)
