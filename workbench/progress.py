"""Progress bars for long work. Quick work shows none, and neither does a pipe or a file."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
Listener = Callable[[str, int, int], None]
"""Takes what is being done, how many items are finished, and how many there are."""

SECONDS_BEFORE_SHOWING = 2.0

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
    elif _someone_is_watching():
        from tqdm import tqdm

        with tqdm(items, task, leave=False, delay=SECONDS_BEFORE_SHOWING) as bar:
            for item in bar:
                bar.set_postfix_str(label(item), refresh=False)
                yield item
    else:
        yield from items


def _someone_is_watching() -> bool:
    """At a terminal, or in a notebook that takes input: one that is run as a test takes none."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if kernel := getattr(shell, "kernel", None):
        return bool(kernel.get_parent().get("content", {}).get("allow_stdin"))
    return sys.stderr.isatty()
