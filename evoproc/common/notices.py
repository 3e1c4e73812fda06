"""Facts that affect a run's figures, such as estimated token counts or altered data.

Any layer calls `report_notice`. A run stores the notices of its command, and summary.json, the
printed summary and the report list them among the warnings.
"""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import NamedTuple

log = logging.getLogger("evoproc")


class Notice(NamedTuple):
    kind: str  # a stable snake_case identifier
    subject: str  # what is affected, such as a call's key; else the message itself
    message: str


class NoticeCollector:
    """The distinct notices of one `collect_notices` block, in the order of their first report."""

    def __init__(self) -> None:
        self.sink: Callable[[Notice], None] | None = None
        self._notices: dict[tuple[str, str], Notice] = {}
        self._lock = threading.Lock()

    @property
    def notices(self) -> tuple[Notice, ...]:
        with self._lock:
            return tuple(self._notices.values())

    def add_notice(self, notice: Notice) -> bool:
        """Return whether `notice` is the first with its kind and subject."""
        with self._lock:
            is_new = (notice.kind, notice.subject) not in self._notices
            self._notices.setdefault((notice.kind, notice.subject), notice)
        if is_new and self.sink:
            self.sink(notice)
        return is_new


_collector: ContextVar[NoticeCollector | None] = ContextVar("notice_collector", default=None)


def report_notice(kind: str, message: str) -> None:
    """Log `message` as a warning, and record it for the current run. A repeat is ignored."""
    collector = _collector.get()
    if collector is None or collector.add_notice(Notice(kind, message, message)):
        log.warning("%s", message)


def count_notice(kind: str, subject: str, message: str) -> None:
    """Record that `subject`, such as a call's key, is affected. Nothing is logged.

    The summary replaces `{count}` in `message` with the number of distinct subjects that have this
    `kind` and `message`, so a replay or a retry counts once.
    """
    add_notices([Notice(kind, subject, message)])


def add_notices(notices: Iterable[Notice]) -> None:
    """Record `notices` that an earlier `collect_notices` block gathered, without logging them."""
    if collector := _collector.get():
        for notice in notices:
            collector.add_notice(notice)


@contextlib.contextmanager
def collect_notices() -> Iterator[NoticeCollector]:
    """Gather the notices of a block or a decorated function. An enclosing block gets none."""
    collector = NoticeCollector()
    with _collector.set(collector):
        yield collector


@contextlib.contextmanager
def forward_notices(sink: Callable[[Notice], None]) -> Iterator[None]:
    """Pass the notices that are already collected, and those of the block, to `sink`."""
    enclosing = _collector.get()
    with collect_notices() as collector:
        collector.sink = sink
        add_notices(enclosing.notices if enclosing else ())
        yield
