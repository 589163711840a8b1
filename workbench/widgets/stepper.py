"""The stepper as a Jupyter widget."""

from __future__ import annotations

import asyncio
import json
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import anywidget
import ipywidgets
import traitlets

from workbench.debug.overview import Overview
from workbench.ir import Op, OpRecord, WorkbenchError, collector_paused
from workbench.progress import progress_to
from workbench.stages import Compilation, Stage, StageKey
from workbench.widgets import assets
from workbench.widgets.session import Session

QUESTIONS = (
    *("document", "rows", "excerpt", "locate", "search"),
    *("follow", "whereabouts", "inspect", "advance"),
    *("graph", "devices", "cost"),
)
ACTIONS = ("lower", "run", "compare", "check", "compile", "switch", "enter", "leave")
_ONLY_FOR_SAVED_PAGES = ("saved_model.js", "saved_document.js", "saved_lines.js")
_METADATA = {"tpu-workbench": {"is_stepper": True}}
"""By this the JupyterLab extension knows the output, and shows its table once the widget is gone."""


class _Screen(anywidget.AnyWidget):
    """Brings the stepper's script to the browser, and gives it an element to draw in.

    anywidget drops all messages to a model whose script took over two seconds to load, as it may on a busy machine. So
    the traits and the messages belong to the box around this, which has no time limit.
    """

    _esm = (
        assets.script(*_ONLY_FOR_SAVED_PAGES)
        + 'export default { render: async (view) => (await load("notebook.js")).render(view) };'
    )
    _css = assets.STYLE

    stepper_id = traitlets.Unicode().tag(sync=True)


class Stepper(ipywidgets.VBox):  # type: ignore[misc]
    """Python can read, set and observe `stage`, `selection` and `view`."""

    stage = traitlets.Any(0, help="The index of the stage on show. It can be set to a name or a stage.").tag(sync=True)
    selection = traitlets.Any(None, help="The id of the selected op. It can be set to an op.").tag(sync=True)
    view = traitlets.Enum(("diff", "ir", "graph", "devices", "cost"), "diff").tag(sync=True)
    outline = traitlets.Dict().tag(sync=True)

    def __init__(self, trace: Compilation, *, stage: StageKey | None = None, view: str = "diff") -> None:
        self._session = Session(trace)
        super().__init__(view=view, outline=self._session.outline())
        self.children = [_Screen(stepper_id=self.model_id)]
        if stage is None and trace.error:
            self.stage = trace.error.broken
            self.selection = trace.error.op_id
        elif stage is not None:
            self.stage = stage
        self.on_msg(self._answer)

    @property
    def trace(self) -> Compilation:
        """The trace on show, which is a new one after a pass was switched on or off."""
        return self._session.trace

    @property
    def current_stage(self) -> Stage:
        return self._session.stage(self.stage)

    @property
    def selected_op(self) -> Op | None:
        """The selected op, in a fresh copy of the stage on show."""
        ops = self.current_stage.module.walk() if self.selection else ()
        return next((op for op in ops if op.id == self.selection), None)

    @traitlets.validate("stage")
    def _stage_number(self, proposal: Any) -> int:
        key, session = proposal["value"], self._session
        is_listed = isinstance(key, int) and any(entry["index"] == key for entry in self.outline.get("stages", ()))
        if is_listed:
            return int(key)
        number = session.number_of(session.trace[key])
        self.outline = session.outline()  # Looking it up may have traced the device programs.
        return number

    @traitlets.validate("selection")
    def _op_id(self, proposal: Any) -> int | None:
        op = proposal["value"]
        if not isinstance(op, Op | OpRecord | int | None):
            raise WorkbenchError(f"the selection is an op, an op's id or None, not {op!r}")
        return op if isinstance(op, int | None) else op.id

    @traitlets.observe("stage")
    def _follow_selection(self, change: Any) -> None:
        is_from_browser = "stage" in self._property_lock
        if self.selection is not None and not is_from_browser:
            self.selection = self._session.follow(self.selection, change["old"], change["new"])

    def _answer(self, widget: object, message: dict[str, Any], buffers: object) -> None:
        request_id, question = message["request_id"], message["question"]

        try:
            if question not in QUESTIONS + ACTIONS:
                raise WorkbenchError(f"the kernel knows no question '{question}'")
            with _insistent_interrupts() as stop_if_interrupted:

                def report(text: str, done: int = 0, total: int = 0) -> None:
                    stop_if_interrupted()
                    self.send({"request_id": request_id, "progress": {"text": text, "done": done, "total": total}})

                if question in ACTIONS:
                    report("Working…")
                with progress_to(report), collector_paused(is_awaited=True) if question in QUESTIONS else nullcontext():
                    reply = {"answer": getattr(self._session, question)(**message["details"])}
        except KeyboardInterrupt:
            self._session.interrupted()
            reply = {"error": "Interrupted."}
        except Exception as error:  # Unanswered, the browser would wait for ever.
            reply = {"error": str(error) if isinstance(error, WorkbenchError) else f"{type(error).__name__}: {error}"}
        if question in (*ACTIONS, "advance", "cost"):  # A cost may trace the device programs.
            self.outline = _encodable(self._session.outline())
        self.send({"request_id": request_id, **_encodable(reply)})

    def _repr_mimebundle_(self, **options: Any) -> Any:
        """Where the widget cannot run, as in a notebook read without a kernel, it is a table of the stages."""
        data = super()._repr_mimebundle_(**options)
        overview = Overview(self.trace)
        with suppress(RuntimeError):  # Outside a kernel there is no loop, and no browser either.
            # The browser takes a while to load our scripts, which is time enough to lay out what it asks for first.
            asyncio.get_running_loop().call_soon(self._session.laid_out, self.current_stage, "unified")
        return {**data, "text/plain": repr(overview), "text/html": overview._repr_html_()}, _METADATA

    def __repr__(self) -> str:
        return f"<stepper at {self.current_stage.name}>"

    def close(self) -> None:
        for child in self.children:
            child.close()
        super().close()


@contextmanager
def _insistent_interrupts() -> Iterator[Callable[[], None]]:
    """Yield a function that raises `KeyboardInterrupt` if one has arrived; the end of the block does so too.

    Python discards an exception that is raised in a finalizer or a callback of the collector, and JAX runs many.
    """
    arrived: list[int] = []

    def stop_if_interrupted() -> None:
        if arrived:
            raise KeyboardInterrupt

    def interrupt(number: int, frame: object) -> None:
        arrived.append(number)
        raise KeyboardInterrupt

    is_main = threading.current_thread() is threading.main_thread()
    former = signal.signal(signal.SIGINT, interrupt) if is_main else None
    try:
        yield stop_if_interrupted
    finally:
        if is_main:
            signal.signal(signal.SIGINT, former)
        stop_if_interrupted()


def _encodable(reply: dict[str, Any]) -> Any:
    """Strings from a module may hold bytes that are not UTF-8, which a message cannot."""
    return json.loads(json.dumps(reply, ensure_ascii=False).encode("utf-8", "replace"))
