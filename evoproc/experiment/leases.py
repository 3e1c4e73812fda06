"""Resources that overlapping calls share, and that the last of them closes."""

import contextlib
import threading
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, cast


@dataclass
class _Lease:
    holder_count: int = 0
    resource: Any = None
    error: Exception | None = None  # of opening; every waiting holder gets it without a new attempt
    open_lock: threading.Lock = field(default_factory=threading.Lock)
    exit_stack: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)


_leases: dict[Hashable, _Lease] = {}
_leases_lock = threading.Lock()


@contextlib.contextmanager
def lease_resource[Resource](
    key: Hashable, open_resource: Callable[[], contextlib.AbstractContextManager[Resource]]
) -> Iterator[Resource]:
    """Yield the resource that is open under `key`, or else the one that `open_resource` opens."""
    with _leases_lock:
        lease = _leases.setdefault(key, _Lease())
        lease.holder_count += 1
    try:
        with lease.open_lock:
            if lease.resource is None and lease.error is None:
                try:
                    lease.resource = lease.exit_stack.enter_context(open_resource())
                except Exception as error:
                    lease.error = error
        if lease.error:
            raise lease.error
        yield cast(Resource, lease.resource)
    finally:
        with _leases_lock:
            lease.holder_count -= 1
            if is_last := not lease.holder_count:
                del _leases[key]
        if is_last:
            lease.exit_stack.close()
