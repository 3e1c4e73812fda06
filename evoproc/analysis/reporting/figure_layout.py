"""Figures with computed margins, and their export as SVG and PDF.

Margins come from font metrics, so a figure is drawn once per format, with no layout pass.
"""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, cast

from markupsafe import escape

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

# Lengths are in points. The width is a line of a 10 pt LaTeX article.
FIGURE_WIDTH = 345
FONT_SIZE = 8
LINE_HEIGHT = 11
PADDING = 6
_AXIS_HEIGHT = 32  # for the tick labels and the label of the x axis
_RIGHT_MARGIN = 22
_MAX_LABEL_LINES = 4
_STYLE: dict[Any, Any] = {
    "font.size": FONT_SIZE,
    "text.parse_math": False,
    "axes.unicode_minus": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e9ee",
    "svg.fonttype": "none",
    "svg.hashsalt": "evoproc",
}


@dataclass(frozen=True)
class Chart:
    title: str
    svg: str
    pdf: bytes

    @property
    def inline_svg(self) -> str:
        return self.svg[self.svg.index("<svg") :]


@contextmanager
def apply_chart_style() -> Iterator[None]:
    """Replace the user's matplotlib settings. Also a decorator."""
    import matplotlib

    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # a browser has other fonts
        yield


@cache
def _measure_char(char: str) -> float:
    from matplotlib import font_manager
    from matplotlib.ft2font import LoadFlags

    font = font_manager.get_font(font_manager.findfont("DejaVu Sans"))
    if not font.get_char_index(ord(char)):
        return 1.3 * FONT_SIZE  # an upper bound for CJK characters and emoji
    font.set_size(FONT_SIZE, 72)
    return font.load_char(ord(char), LoadFlags.NO_HINTING).linearHoriAdvance / 2**16


def measure_text(text: str) -> float:
    """Return the width of the longest line of `text`."""
    return max(sum(map(_measure_char, line)) for line in text.split("\n"))


def wrap_text(text: str, width: float) -> str:
    """Return the printable characters of `text` in lines of at most `width`."""
    lines, line = [], ""
    for char in filter(str.isprintable, text):
        line += char
        if measure_text(line) > width:
            head, space, tail = line.rpartition(" ")
            lines.append(head if space else line[:-1])
            line = tail if space else char
    return "\n".join([*lines, line])


def wrap_labels(labels: Sequence[str], width: float) -> list[str]:
    """Wrap `labels` to `width`. One that is cut, or equals another, gets its position."""
    wrapped = [wrap_text(label, width) for label in labels]
    results = []
    for number, label in enumerate(wrapped, 1):
        lines = label.split("\n")
        if len(lines) > _MAX_LABEL_LINES or wrapped.count(label) > 1:
            label = "\n".join([*lines[: _MAX_LABEL_LINES - 1], f"... (#{number})"])
        results.append(label)
    return results


def count_lines(text: str) -> int:
    return text.count("\n") + 1


def create_axes(title: str, left: float, height: float, footer_height: float = 0) -> Axes:
    """Return axes of `height` under `title`, with a `left` margin and room for a footer."""
    from matplotlib.figure import Figure

    (heading,) = wrap_labels([title], FIGURE_WIDTH - 2 * PADDING)
    bottom = _AXIS_HEIGHT + footer_height
    figure_height = bottom + height + LINE_HEIGHT * count_lines(heading) + 2 * PADDING
    figure = Figure(figsize=(FIGURE_WIDTH / 72, figure_height / 72), dpi=72)
    figure.text(PADDING / FIGURE_WIDTH, 1 - PADDING / figure_height, heading, va="top", gid="title")
    width = FIGURE_WIDTH - left - _RIGHT_MARGIN
    return figure.add_axes(
        (left / FIGURE_WIDTH, bottom / figure_height, width / FIGURE_WIDTH, height / figure_height)
    )


def set_ticks(axis: Axis, low: float, high: float, *, is_percent: bool = False) -> None:
    """Give `axis` round ticks from `low` to `high`, with enough digits to be exact."""
    from matplotlib.ticker import EngFormatter, MaxNLocator

    tolerance = 1e-9 * (high - low)
    candidates = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high)
    ticks = [tick for tick in candidates if low - tolerance <= tick <= high + tolerance]
    if is_percent:
        labels = [f"{100 * tick:z.6g}%" for tick in ticks]
    else:
        labels = [EngFormatter(sep="")(tick) if tick >= 1 else f"{tick:z.6g}" for tick in ticks]
    axis.set_ticks(ticks, labels)


def export_chart(title: str, axes: Axes, tooltips: Mapping[str, str] | None = None) -> Chart:
    """Render the figure of `axes`. `tooltips` has the hover text for artists, by their `gid`."""
    from matplotlib.patheffects import Normal
    from matplotlib.text import Text

    figure = cast("Figure", axes.figure)
    svg, pdf = io.StringIO(), io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    # The PDF has glyph outlines. Subsetting a font would take as long as all the drawing, and
    # publishers reject the alternatives: Type 3 fonts, and fonts that are not embedded.
    for text in figure.findobj(Text):
        text.set_path_effects([Normal()])
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None, "Creator": None})
    markup = svg.getvalue().replace('<g id="title">', '<g class="title">')
    for gid, tooltip in (tooltips or {}).items():
        printable = "".join(filter(str.isprintable, tooltip))
        markup = markup.replace(f'<g id="{gid}">', f"<g><title>{escape(printable)}</title>")
    return Chart(title, markup, pdf.getvalue())
