"""Progress bars for long work. Quick work shows none, and neither does a pipe or a file."""

import html
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

Item = TypeVar("Item")
Listener = Callable[[str, int, int], None]
"""Takes what is being done, how many items are finished, and how many there are."""

SECONDS_BEFORE_SHOWING = 2.0
SECONDS_BETWEEN_UPDATES = 0.2

_listener: ContextVar[Listener | None] = ContextVar("progress", default=None)


@contextmanager
def progress_to(listener: Listener) -> Iterator[None]:
    """Report to `listener` instead of drawing bars."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def progress(items: Sequence[Item], task: str, label: Callable[[Item], str] = str) -> Iterator[Item]:
    if listener := _listener.get():
        for done, item in enumerate(items):
            listener(f"{task}: {label(item)}", done, len(items))
            yield item
    elif kernel := _kernel():
        is_watched = (
            kernel.get_parent().get("content", {}).get("allow_stdin")
        )  # A notebook run as a test takes no input.
        yield from _in_notebook(items, task, label) if is_watched else items
    elif sys.stderr.isatty():
        from tqdm import tqdm

        with tqdm(items, task, leave=False, delay=SECONDS_BEFORE_SHOWING) as bar:
            for item in bar:
                bar.set_postfix_str(label(item), refresh=False)
                yield item
    else:
        yield from items


def _kernel() -> Any:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return getattr(shell, "kernel", None)


def _in_notebook(items: Sequence[Item], task: str, label: Callable[[Item], str]) -> Iterator[Item]:
    """Draw a bar as an output of its own, and empty it at the end. One written to stderr would leave a red strip."""
    from IPython.display import DisplayHandle

    output: Any = DisplayHandle()  # type: ignore[no-untyped-call]
    due, is_shown = time.monotonic() + SECONDS_BEFORE_SHOWING, False
    try:
        for done, item in enumerate(items):
            if time.monotonic() >= due:
                text = f"{task}: {label(item)} ({done + 1} of {len(items)})"
                bar = f'<progress value="{done}" max="{len(items)}"></progress> {html.escape(text)}'
                (output.update if is_shown else output.display)({"text/plain": text, "text/html": bar}, raw=True)
                due, is_shown = time.monotonic() + SECONDS_BETWEEN_UPDATES, True
            yield item
    finally:
        if is_shown:
            output.update({"text/plain": "", "text/html": ""}, raw=True)
