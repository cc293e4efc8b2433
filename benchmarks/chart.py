"""A chart of ratios, as SVG."""

import matplotlib.pyplot as plt


def draw(ratios, path):
    """`ratios` maps a label to our time over PyTorch's."""
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "chart", "font.size": 9})
    figure, axes = plt.subplots(figsize=(7, 0.8 + 0.22 * len(ratios)), layout="constrained")
    colors = ["#2a7ab0" if ratio <= 1 else "#d9822b" for ratio in ratios.values()]
    axes.bar_label(axes.barh(list(ratios), list(ratios.values()), color=colors), fmt=" %.2f")
    axes.axvline(1, color="gray", linewidth=1, zorder=0)
    axes.set_xlabel("Time relative to eager PyTorch. Shorter is faster.")
    axes.margins(x=0.1, y=0.01)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})
