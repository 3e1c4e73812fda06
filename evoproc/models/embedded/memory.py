"""The memory that is available to the embedded engine."""

from collections.abc import Iterator
from pathlib import Path

import psutil

_MAX_CACHE_GB = 6
_HEADROOM_GB = 1.5
_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def get_available_memory() -> int:
    """Return the bytes that this process can still allocate, within its cgroup's limit."""
    used_bytes = psutil.Process().memory_info().rss
    return min(
        [
            psutil.virtual_memory().available,
            *(limit - used_bytes for limit in _read_cgroup_limits()),
        ]
    )


def _read_cgroup_limits() -> Iterator[int]:
    """Yield the limits of this process's cgroup and its ancestors, where SLURM sets them."""
    lines = _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []
    for line in lines:
        group = Path(line.split(":", 2)[2].lstrip("/"))
        for directory in (group, *group.parents):
            version_2 = _CGROUPS / directory / "memory.max"
            version_1 = _CGROUPS / "memory" / directory / "memory.limit_in_bytes"
            for file in (version_2, version_1):
                if file.exists() and (limit := file.read_text().strip()).isdigit():
                    yield int(limit)


def compute_cache_gigabytes(free_bytes: int, weight_bytes: int) -> int:
    """Return the attention cache's size: `free_bytes` less two copies of the weights."""
    remaining_gb = (free_bytes - 2 * weight_bytes) / 2**30 - _HEADROOM_GB
    return max(1, min(_MAX_CACHE_GB, int(remaining_gb)))
