"""Telling the user how a job is going: in a terminal, a log or a notebook."""

import contextlib
import html
import sys
from typing import Any

from PIL import Image
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from mmdgen.errors import printable


class Display:
    """A display that shows nothing, and the base class of the others."""

    def say(self, *lines: str) -> None:
        """Print lines that stay on the screen."""

    def start(self, step: int, total: int) -> None:
        """Start a progress bar at ``step`` of ``total``."""

    def advance(self, step: int, total: int) -> None:
        """Move the progress bar to ``step`` of ``total``."""

    def report(self, status: str, picture: Image.Image) -> None:
        """Show the latest measurement and samples."""

    def stop(self) -> None:
        """Remove the progress bar."""


class _Log(Display):
    """Prints a line for each report. A closed pipe does not stop the job."""

    def __init__(self, console: Console) -> None:
        columns = TextColumn("step"), MofNCompleteColumn(), BarColumn(), TimeRemainingColumn()
        self.bar = Progress(*columns, TextColumn("left  {task.description}"), console=console, transient=True)
        self.task = self.bar.add_task("")

    def say(self, *lines: str) -> None:
        with contextlib.suppress(OSError):
            print("".join(f"{printable(line)}\n" for line in lines), end="", flush=True)

    def start(self, step: int, total: int) -> None:
        self.bar.reset(self.task, total=total, completed=step)

    def advance(self, step: int, total: int) -> None:
        self.bar.update(self.task, completed=step, total=total)

    def report(self, status: str, picture: Image.Image) -> None:
        self.say(self._summary(status))

    def _summary(self, status: str) -> str:
        (task,) = self.bar.tasks
        left = f"  {task.time_remaining:.0f} s left" if task.time_remaining else ""
        return f"step {task.completed}/{task.total}  {status}{left}"


class _Terminal(_Log):
    """A progress bar."""

    def start(self, step: int, total: int) -> None:
        super().start(step, total)
        with contextlib.suppress(OSError):
            self.bar.start()

    def report(self, status: str, picture: Image.Image) -> None:
        self.bar.update(self.task, description=status)

    def stop(self) -> None:
        with contextlib.suppress(OSError):
            if self.bar.live.is_started:
                self.bar.stop()


class _Notebook(_Log):
    """A bar and the latest samples, each updated in place."""

    def start(self, step: int, total: int) -> None:
        from IPython.display import display

        super().start(step, total)
        self.status, self.shown_at = "", 0.0
        self.line: Any = display(self._markup(), raw=True, display_id=True)
        self.picture: Any = display({"text/plain": ""}, raw=True, display_id=True)

    def advance(self, step: int, total: int) -> None:
        super().advance(step, total)
        if self.bar.get_time() - self.shown_at > 0.5:
            self._refresh()

    def report(self, status: str, picture: Image.Image) -> None:
        self.status = status
        self._refresh()
        self.picture.update(picture)

    def _refresh(self) -> None:
        self.shown_at = self.bar.get_time()
        self.line.update(self._markup(), raw=True)

    def _markup(self) -> dict[str, str]:
        (task,), text = self.bar.tasks, self._summary(self.status)
        bar = f'<progress value="{task.completed}" max="{task.total}"></progress>'
        return {"text/plain": text, "text/html": f"{bar} {html.escape(text)}"}


def open_display(shown: bool = True) -> Display:
    """Return the display for a notebook, a terminal or a log, wherever output goes; or a silent one."""
    if not shown:
        return Display()
    console = Console(file=sys.stdout, markup=False, highlight=False, soft_wrap=True)
    if console.is_jupyter:
        return _Notebook(console)
    return _Terminal(console) if console.is_terminal else _Log(console)
