"""A progress bar in PyMC's style, which appears only when the work turns out to be long."""

import time
from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.progress import Progress
from rich.theme import Theme

from pymc_cvt.stein.tally import Progress as Tracker
from pymc_cvt.stein.tally import silently

PATIENCE = 2.0
_THEME = Theme({"bar.complete": "#1764f4", "bar.finished": "green", "progress.remaining": "none"})


def tracker(description: str, enabled: bool) -> Tracker:
    """A function that passes items through, and shows a bar once ``PATIENCE`` seconds are up."""
    deadline = time.monotonic() + PATIENCE

    def track(items: Iterable, total: int) -> Iterator:
        items = iter(items)
        for done, item in enumerate(items, 1):
            yield item
            if time.monotonic() > deadline and done < total:
                console = Console(theme=_THEME, stderr=True)
                hidden = not (console.is_terminal or console.is_jupyter)
                with Progress(console=console, transient=True, disable=hidden) as bar:
                    yield from bar.track(items, total, done, description=description)

    return track if enabled else silently
