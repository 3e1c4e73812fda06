"""Benchmark files: from EVOPROC_DATA if it has them, else downloaded once and checked."""

import logging
import os
import tempfile
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from evoproc.common.errors import EvoprocError
from evoproc.common.files import get_cache_directory
from evoproc.common.notices import report_notice

log = logging.getLogger("evoproc")

MODIFIED_DATA = "modified_data"  # the kind of notice for a file with another checksum
_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Source:
    path: str  # under the data directory
    sha256: str
    url: str
    members: str | None = None  # if the URL is a zip archive: the file or directory to extract


def compute_checksum(path: Path) -> str:
    """Return the SHA-256 of the file `path`; for a directory, of `sha256sum */*.json`'s output."""
    if path.is_file():
        return sha256(path.read_bytes()).hexdigest()
    files = sorted(path.glob("*/*.json"))
    listing = "".join(
        f"{compute_checksum(file)}  {file.relative_to(path).as_posix()}\n" for file in files
    )
    return sha256(listing.encode()).hexdigest()


def fetch_source(source: Source, siblings: Sequence[Source] = ()) -> Path:
    """Return the local path of `source`. A download also extracts `siblings` from its archive."""
    data_directory = os.environ.get("EVOPROC_DATA")
    if data_directory and (local_path := Path(data_directory).expanduser() / source.path).exists():
        if compute_checksum(local_path) != source.sha256:
            report_notice(
                MODIFIED_DATA,
                f"{source.path} under EVOPROC_DATA is not the published file, so these scores"
                " are not comparable with published ones.",
            )
        return local_path
    cache_directory = get_cache_directory() / "data"
    if not (cache_directory / source.path).exists():
        cache_directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache_directory) as temp_directory:
            for member, temp_path in _download_sources(
                [source, *siblings], Path(temp_directory)
            ).items():
                _install_download(member, temp_path, cache_directory / member.path)
    return cache_directory / source.path


def _install_download(source: Source, temp_path: Path, target: Path) -> None:
    if not temp_path.exists() or compute_checksum(temp_path) != source.sha256:
        raise EvoprocError(
            f"the download of {source.path} from {source.url} has the wrong checksum"
        )
    if not target.exists():  # another process may have installed it
        target.parent.mkdir(parents=True, exist_ok=True)
        temp_path.rename(target)


def _download_sources(sources: Sequence[Source], temp_directory: Path) -> dict[Source, Path]:
    import remotezip

    first_source = sources[0]
    log.info("downloading %s", first_source.url)
    try:
        if first_source.members is None:
            return {first_source: _download_file(first_source.url, temp_directory)}
        prefixes = tuple(str(source.members) for source in sources)
        with _open_archive(first_source.url, temp_directory) as archive:
            member_names = [name for name in archive.namelist() if name.startswith(prefixes)]
            archive.extractall(temp_directory, member_names)
    except (OSError, zipfile.BadZipFile, remotezip.RemoteZipError) as error:
        raise EvoprocError(
            f"cannot download {first_source.url} ({type(error).__name__}); to work offline,"
            f" set EVOPROC_DATA to a directory that holds {first_source.path}"
        ) from error
    return {source: temp_directory / str(source.members) for source in sources}


def _open_archive(url: str, temp_directory: Path) -> zipfile.ZipFile:
    """Open `url` by range requests if possible: ARC's questions are 3 MB of a 680 MB archive."""
    import remotezip

    try:
        archive: zipfile.ZipFile = remotezip.RemoteZip(url, timeout=_TIMEOUT_SECONDS)
    except remotezip.RangeNotSupported:
        archive = zipfile.ZipFile(_download_file(url, temp_directory))
    return archive


def _download_file(url: str, temp_directory: Path) -> Path:
    import pooch

    file = temp_directory / "download"
    pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)(url, str(file), None)
    return file
