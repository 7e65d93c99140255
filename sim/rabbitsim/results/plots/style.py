"""What all plots share: colours, the frame, the legend, and names kept as text.

Everything is set on the artists, so that the user's matplotlib settings are never changed.
"""

from collections.abc import Container, Mapping
from functools import cache
from typing import Any
from unicodedata import east_asian_width

from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.text import Text
from matplotlib.ticker import FixedLocator

from rabbitsim.wording import printable

# Okabe and Ito's colours, which stay apart under colour blindness.
BLUE, ORANGE, GREEN, RED, PINK, SKY = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9"
SERIES = [BLUE, ORANGE, GREEN, PINK, SKY, RED]
INK, GREY, PALE = "#24292f", "#6e7781", "#d8dee4"
WIDTH_IN, HEIGHT_IN = 7.0, 3.6
SMALL = 9
_CJK_FONTS = [
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "Source Han Sans SC",
    "WenQuanYi Micro Hei",
    "Droid Sans Fallback",
    "PingFang SC",
    "Hiragino Sans",
    "Arial Unicode MS",
    "Microsoft YaHei",
    "Yu Gothic",
    "Malgun Gothic",
]


def rows_height_in(rows: int, row_in: float) -> float:
    """For a plot that has a row for each thing."""
    return 1.5 + row_in * max(rows, 3)


def canvas(ax: Axes | None, height_in: float = HEIGHT_IN) -> Axes:
    """The user's axes, or those of a new pyplot figure."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(WIDTH_IN, height_in), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(color=GREY, labelsize=SMALL)
    ax.grid(True, color=GREY, alpha=0.2, linewidth=0.6)
    ax.set_axisbelow(True)
    return ax


def short(name: object, most: int = 28) -> str:
    """Long names tend to differ at their ends, so the middle goes."""
    text = printable(str(name))
    if _width(text) <= most:
        return text
    kept = max(3, most * len(text) // _width(text))
    return f"{text[: kept // 2]}…{text[-((kept - 1) // 2) :]}"


def unused(label: str, taken: Container[str]) -> str:
    """Two names can be cut short alike. Spaces at the end keep them apart."""
    return unused(label + " ", taken) if label in taken else label


def _width(text: str) -> int:
    """In letters, of which a CJK one counts as two."""
    return sum(1 + (east_asian_width(letter) in "WF") for letter in text)


def finish(ax: Axes, title: str, legend: Mapping[str, Any] | None = None) -> Axes:
    """The last step of a plot. `legend` has an artist for each label, and goes between the title and the data."""
    rows = 0
    if legend:
        columns = _legend_columns(ax, list(map(_width, legend)))
        rows = -(-len(legend) // columns)
        box = ax.legend(
            list(legend.values()),
            ["-"] * len(legend),  # matplotlib may leave out a label that starts with an underscore
            loc="lower left",
            bbox_to_anchor=(0, 1),
            ncols=columns,
            frameon=False,
            fontsize=SMALL,
            borderaxespad=0.2,
            borderpad=0,
            labelspacing=0.3,
            handlelength=1.4,
            handletextpad=0.5,
            columnspacing=1.2,
        )
        for text, label in zip(box.get_texts(), legend, strict=True):
            text.set_text(label)
    ax.set_title(title, loc="left", fontsize=11, fontweight="bold", pad=8 + 12.5 * rows)
    for text in ax.findobj(Text):
        text.set(parse_math=False, usetex=False)
        if not text.get_text().isascii():
            text.set_fontfamily([*text.get_fontfamily(), *_installed_cjk_fonts()])
    return ax


def blank(ax: Axes, title: str, reason: str) -> Axes:
    """A plot with nothing to show says why."""
    ax.set_axis_off()
    ax.text(0.5, 0.5, reason, transform=ax.transAxes, ha="center", va="center", color=GREY, wrap=True)
    return finish(ax, title)


def size_pt(ax: Axes) -> tuple[float, float]:
    """About how wide and high the axes will be."""
    scale = 72 / ax.figure.dpi
    return ax.bbox.width * scale, ax.bbox.height * scale


def _legend_columns(ax: Axes, lengths: list[int]) -> int:
    names = ax.get_yticklabels() if isinstance(ax.yaxis.get_major_locator(), FixedLocator) else []
    room_pt = 1.1 * size_pt(ax)[0] - 0.55 * SMALL * max(
        (_width(name.get_text()) for name in names), default=0
    )
    for columns in range(len(lengths), 1, -1):
        rows, longer = divmod(len(lengths), columns)
        edges = [column * rows + min(column, longer) for column in range(columns + 1)]
        letters = sum(max(lengths[edges[column] : edges[column + 1]]) for column in range(columns))
        if 0.55 * SMALL * letters + 3 * SMALL * columns <= room_pt:
            return columns
    return 1


@cache
def _installed_cjk_fonts() -> list[str]:
    """matplotlib's own font has no Chinese, Japanese or Korean, and it warns of any listed font that is absent."""
    installed = set(font_manager.get_font_names())
    return [name for name in _CJK_FONTS if name in installed]
