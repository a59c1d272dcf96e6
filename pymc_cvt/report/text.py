"""A result as plain text that fits a screen."""

import textwrap
from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    from pymc_cvt.report.result import CVTResult

WIDTH, MOST_FINDINGS, MOST_ROWS = 100, 6, 5
_FORMATS = {"mean_shift": "{:+.2f}", "sd_ratio": "{:.2f}", "ess": "{:.0f}", "pvalue": "{:.2g}"}


def headline(result: "CVTResult") -> str:
    """What follows the verdict on the first line."""
    tolerance = f", tolerance = {result.tolerance:g} sd" if result.tolerance else ""
    return f"p = {result.pvalue:.2g}, alpha = {result.alpha:g}{tolerance}; {result.scope}"


def worst_rows(result: "CVTResult", count: int) -> pd.DataFrame:
    """The rows of the table with the least p-values, formatted."""
    table = result.table[[column for column in _FORMATS if column in result.table]]
    rows = table.dropna(subset="pvalue").sort_values("pvalue", kind="stable").head(count)
    return rows.apply(lambda column: column.map(_FORMATS[column.name].format)).rename_axis(None)


def _printable(line: str) -> str:
    """Keep control characters in users' labels from reaching the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


def _paragraph(words: str, bullet: str = "") -> str:
    indent = " " * len(bullet)
    options = {"max_lines": 4, "break_on_hyphens": False}
    return textwrap.fill(
        _printable(words), WIDTH, initial_indent=bullet, subsequent_indent=indent, **options
    )  # type: ignore[arg-type]


def report(result: "CVTResult") -> str:
    """The verdict, the first findings, the worst rows and the notes."""
    parts = [_paragraph(f"CVT check: {result.verdict.upper()} ({headline(result)})")]
    lines = [_paragraph(f"[{f.cause}] {f.message}", "- ") for f in result.findings[:MOST_FINDINGS]]
    if (hidden := len(result.findings) - MOST_FINDINGS) > 0:
        lines.append(f"- and {hidden} more in .findings")
    parts.append("\n".join(lines))
    if result.verdict == "fail" and len(rows := worst_rows(result, MOST_ROWS)):
        parts.append(rows.rename(index=lambda label: _printable(label)[:50]).to_string())
    parts.append("\n".join(_paragraph(note) for note in result.notes[:MOST_FINDINGS]))
    return "\n\n".join(filter(None, parts))


def listed(names: list[str], most: int = 3) -> str:
    """Join names with commas and "and", counting those beyond the first few."""
    shown = names if len(names) <= most else [*names[:most], f"{len(names) - most:,} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def counted(number: int, noun: str) -> str:
    """A number with its noun, in the plural if need be."""
    return f"{number:,} {noun}{'s' * (number != 1)}"
