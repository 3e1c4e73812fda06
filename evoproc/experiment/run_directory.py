"""Locking a run directory, and replacing its finished result atomically."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

import filelock

from evoproc.analysis.exports import write_outputs
from evoproc.analysis.run import Run
from evoproc.common.errors import InputError, StoreError
from evoproc.store.database import STORE_NAME, Store

STAGING_DIRECTORY = "raising"  # where a finished run continues after its budget is raised
ARCHIVE_DIRECTORY = "earlier"  # where the results that were replaced are kept
_LOCK_NAME = ".lock"


def check_run_directory(directory: Path) -> None:
    """Raise `InputError` unless `directory` is absent, empty or a run directory."""
    if not directory.exists():
        return
    if not directory.is_dir():
        raise InputError(f"{directory} is a file; give a directory for --out")
    names = {path.name for path in directory.iterdir()} - {_LOCK_NAME}
    if names and STORE_NAME not in names:
        raise InputError(
            f"{directory} holds files that are not an evoproc run;"
            " give a new or empty directory for --out"
        )


@contextlib.contextmanager
def open_locked_store(directory: Path) -> Iterator[Store]:
    """Yield the store in `directory` under an exclusive lock, which a kill releases."""
    check_run_directory(directory)
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(directory / _LOCK_NAME).acquire(blocking=False)
    except filelock.Timeout:
        raise StoreError(f"{directory} is in use by another evoproc process") from None
    with lock, contextlib.closing(Store(directory / STORE_NAME)) as store:
        try:
            yield store
        finally:
            store.merge_wal()


@contextlib.contextmanager
def stage_replacement(finished: Store) -> Iterator[Store]:
    """Yield a copy of `finished`, which replaces it only if the block succeeds.

    The replaced run is kept as a run directory under `ARCHIVE_DIRECTORY`.
    """
    staging_directory = finished.path.parent / STAGING_DIRECTORY
    test_number = finished.meta.get("earlier_tests", 0) + 1
    archive_directory = finished.path.parent / ARCHIVE_DIRECTORY / str(test_number)
    _copy_store_once(finished, staging_directory)
    with open_locked_store(staging_directory) as staged:
        yield staged
        _copy_store_once(finished, archive_directory)
        write_outputs(Run(archive_directory))
        finished.overwrite_with(staged)
    shutil.rmtree(staging_directory)


def _copy_store_once(store: Store, directory: Path) -> None:
    """Copy `store` into `directory` atomically, unless a store is already there."""
    if (directory / STORE_NAME).exists():
        return
    check_run_directory(directory)
    temporary_directory = directory.with_name(f".{directory.name}.part")
    temporary_directory.mkdir(parents=True, exist_ok=True)
    store.copy_to(temporary_directory / STORE_NAME)
    temporary_directory.replace(directory)
