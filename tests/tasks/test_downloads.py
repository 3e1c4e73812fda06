import contextlib
import functools
import hashlib
import http.server
import threading
import zipfile

import pytest

import evoproc
from evoproc.tasks.benchmarks.downloads import Source, fetch_source

CHECKSUM = hashlib.sha256(b"rows").hexdigest()


@pytest.fixture(autouse=True)
def hosted_files(tmp_path, monkeypatch):
    monkeypatch.delenv("EVOPROC_DATA", raising=False)
    (tmp_path / "a.txt").write_text("rows")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("top/a.txt", "rows")
        archive.writestr("top/b.txt", "rows")
        archive.writestr("top/corpus.txt", bytes(1_000_000))


@contextlib.contextmanager
def run_server(handler):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def serve_directory(directory):
    return run_server(functools.partial(http.server.SimpleHTTPRequestHandler, directory=directory))


def test_wrong_checksum_is_an_error(tmp_path):
    with serve_directory(tmp_path) as url, pytest.raises(evoproc.EvoprocError, match="checksum"):
        fetch_source(Source("x/plain", "0" * 64, f"{url}/a.txt"))


def test_download_is_cached(tmp_path):
    with serve_directory(tmp_path) as url:
        source = Source("x/plain", CHECKSUM, f"{url}/a.txt")
        fetch_source(source)
    assert fetch_source(source).read_text() == "rows"


def test_sibling_members_are_cached_by_one_download(tmp_path):
    with serve_directory(tmp_path) as url:
        sibling = Source("y/member", CHECKSUM, f"{url}/a.zip", "top/b.txt")
        fetch_source(Source("x/member", CHECKSUM, f"{url}/a.zip", "top/a.txt"), [sibling])
    assert fetch_source(sibling).read_text() == "rows"


def test_failed_download_names_the_offline_setting(tmp_path):
    with (
        serve_directory(tmp_path) as url,
        pytest.raises(evoproc.EvoprocError, match="EVOPROC_DATA"),
    ):
        fetch_source(Source("x/other", CHECKSUM, f"{url}/absent.txt"))


def test_range_requests_download_only_the_member(tmp_path):
    content, sent_sizes = (tmp_path / "a.zip").read_bytes(), []

    class RangeHandler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            first, last = self.headers["Range"].removeprefix("bytes=").split("-")
            start = int(first) if first else len(content) - int(last)
            part = content[start : int(last) + 1] if first else content[start:]
            sent_sizes.append(len(part))
            self.send_response(206)
            end = start + len(part) - 1
            self.send_header("Content-Range", f"bytes {start}-{end}/{len(content)}")
            self.end_headers()
            self.wfile.write(part)

    with run_server(RangeHandler) as url:
        fetch_source(Source("x/member", CHECKSUM, f"{url}/a.zip", "top/a.txt"))
    assert 0 < sum(sent_sizes) < 100_000
