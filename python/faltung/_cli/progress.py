"""A progress bar for steps that are timed."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from typing import TypeVar

Step = TypeVar("Step")


def track(steps: Sequence[tuple[str, Step]]) -> Iterator[Step]:
    """Yields the named steps, with a bar on standard error if that is a terminal."""
    # These imports wait until here, so that the other commands start quickly.
    from rich.console import Console
    from rich.progress import Progress

    errors = Console(stderr=True)
    # The bar is drawn between steps only, since a thread that redrew it would disturb the timing.
    with Progress(
        console=errors,
        auto_refresh=False,
        transient=True,
        disable=not errors.is_terminal,
        redirect_stdout=sys.stdout.isatty(),
    ) as progress:
        bar = progress.add_task("", total=len(steps))
        for done, (name, step) in enumerate(steps):
            progress.update(bar, description=f"{name:20}", completed=done, refresh=True)
            yield step
