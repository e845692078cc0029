"""The HTML that notebooks show. It sets no colour of its own, so it suits any theme."""

from collections.abc import Iterable, Sequence
from html import escape

_STYLE = """<style>
.rowview { overflow-x: auto; }
.rowview table { border-collapse: collapse; margin: 0.4em 0; table-layout: auto; }
.rowview table th, .rowview table td { text-align: left !important; vertical-align: top !important;
  padding: 0.3em 0.7em; white-space: nowrap; max-width: none; unicode-bidi: isolate; }
.rowview table .number { text-align: right !important; font-variant-numeric: tabular-nums; }
.rowview table .long { white-space: normal; min-width: 18em; }
.rowview small { font-size: 0.9em; font-weight: normal; opacity: 0.75; }
.rowview summary { cursor: pointer; display: list-item; }
.rowview details > pre { margin: 0.4em 0.7em; overflow-x: auto; white-space: pre;
  font-family: monospace; font-size: 0.9em; }
</style>"""

_LONG = 32


def block(*parts: str) -> str:
    """A whole output. The two other classes keep MathJax from typesetting a `$` in the data."""
    return f'{_STYLE}<div class="rowview tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def table(
    names: Sequence[str],
    rows: Iterable[Sequence[str]],
    numbers: Sequence[bool],
    subtitles: Sequence[str] = (),
) -> str:
    """A table of plain texts, in which the columns marked in `numbers` are aligned right."""
    under = [f"<br><small>{escape(text)}</small>" for text in subtitles] or [""] * len(names)
    head = "".join(
        f"<th{_class('', is_number)}>{escape(name)}{subtitle}</th>"
        for name, is_number, subtitle in zip(names, numbers, under, strict=True)
    )
    body = "".join(f"<tr>{''.join(map(_cell, row, numbers))}</tr>" for row in rows)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def heading(title: str, text: str) -> str:
    return f"<div><b>{escape(title)}</b> {escape(text)}</div>"


def note(text: str) -> str:
    return f"<div><small>{escape(text)}</small></div>"


def preformatted(text: str) -> str:
    return f"<pre>{escape(text)}</pre>"


def folded(title: str, html: str, is_open: bool = False) -> str:
    return f"<details{' open' * is_open}><summary>{escape(title)}</summary>{html}</details>"


def _cell(text: str, is_number: bool) -> str:
    return f"<td{_class(text, is_number)}>{escape(text)}</td>"


def _class(text: str, is_number: bool) -> str:
    return ' class="number"' if is_number else ' class="long"' * (len(text) > _LONG)
