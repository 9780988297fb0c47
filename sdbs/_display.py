"""One way to show a thing as a table, in a terminal and in a notebook."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

_LINE_WIDTH = 100
_WIDEST_CELL = 60


def printable(text: str) -> str:
    """Users' text must not move a terminal's cursor, or break a row."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def html_text(text: str) -> str:
    return escape(printable(text))


def _cut(text: str) -> str:
    return text if len(text) <= _WIDEST_CELL else text[: _WIDEST_CELL - 3] + "..."


@dataclass(frozen=True)
class Table:
    """Every part is plain text. The first `labels` columns are set left, and the others right."""

    title: str
    summary: str = ""
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    note: str = ""
    labels: int = 1

    def text(self) -> str:
        lines = [printable(self.title + (self.summary and f": {self.summary}"))]
        rows = [self.header, *self.rows] if self.header and self.rows else self.rows
        cells = [[_cut(printable(cell)) for cell in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        for row in cells:
            padded = (
                cell.ljust(widths[i]) if i < self.labels else cell.rjust(widths[i])
                for i, cell in enumerate(row)
            )
            lines.append(("  " + "  ".join(padded)).rstrip())
        return "\n".join(lines + textwrap.wrap(printable(self.note), _LINE_WIDTH))

    def _html_row(self, tag: str, row: Sequence[str]) -> str:
        cells = (
            f'<{tag} style="text-align:{"left" if i < self.labels else "right"}">'
            f"{html_text(cell)}</{tag}>"
            for i, cell in enumerate(row)
        )
        return f"<tr>{''.join(cells)}</tr>"

    def html(self) -> str:
        parts = [f"<strong>{html_text(self.title)}</strong>"]
        if self.summary:
            parts.append(f": {html_text(self.summary)}")
        if self.rows:
            head = f"<thead>{self._html_row('th', self.header)}</thead>" if self.header else ""
            body = "".join(self._html_row("td", row) for row in self.rows)
            parts.append(f'<table style="margin:0.5em 0">{head}<tbody>{body}</tbody></table>')
        if self.note:
            parts.append(f"<p>{html_text(self.note)}</p>")
        # The classes keep a notebook from setting text between dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


class Displayed:
    """Shows as its `_table()`, in a terminal and in a notebook. A dataclass needs `repr=False`."""

    __slots__ = ()

    def _table(self) -> Table:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def duration(seconds: float) -> str:
    for unit, scale in (("s", 1.0), ("ms", 1e-3), ("us", 1e-6), ("ns", 1e-9)):
        if seconds >= scale:
            value = seconds / scale
            return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"
    return "0"


def size(count: float) -> str:
    for power, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if count >= 2**power:
            return f"{count / 2**power:,.1f} {unit}"
    return f"{count:.0f} B"
