"""Detection of network file systems."""

from pathlib import Path

import psutil

_LOCAL_FILE_SYSTEMS = frozenset(
    "apfs btrfs exfat ext2 ext3 ext4 f2fs hfs ntfs overlay refs tmpfs xfs zfs".split()
)


def is_on_local_disk(path: Path) -> bool:
    """Return False if `path` is on NFS, SMB or any file system not known to be local."""
    path = path.resolve()
    partitions = psutil.disk_partitions(all=True)
    mounts = [mount for mount in partitions if path.is_relative_to(mount.mountpoint)]
    if not mounts:
        return False
    # Of two mounts at one mount point, the later shadows the earlier.
    innermost = max(reversed(mounts), key=lambda mount: len(mount.mountpoint))
    is_mapped_drive = "remote" in innermost.opts.split(",")  # Windows reports those as NTFS
    return innermost.fstype.lower() in _LOCAL_FILE_SYSTEMS and not is_mapped_drive
