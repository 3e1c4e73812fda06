"""A program reaches nothing outside its instance. Each test creates the resource it targets."""

import socket

import pytest

from evoproc import sandbox
from evoproc.sandbox import run_script
from evoproc.sandbox.pool import get_pool


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        yield server


def test_host_file_cannot_be_read(saved):
    path = saved("notes.txt", "private")
    assert "FileNotFoundError" in run_script("print(open(path).read())", {"path": str(path)}).error


def test_host_file_cannot_be_created(tmp_path):
    run_script("open(path, 'w').write('x')", {"path": str(tmp_path / "created.txt")})
    assert not (tmp_path / "created.txt").exists()


@pytest.mark.parametrize("mount", ["/bytecode/..", "/python-stdlib/../.."])
def test_parent_of_a_mount_cannot_be_read(mount):
    (get_pool().runtime_directory / "notes.txt").write_text("private")
    assert "Error" in run_script(f"import os\nprint(open('{mount}/notes.txt').read())").error


@pytest.mark.parametrize("mount", ["/bytecode", "/python-stdlib"])
def test_mounts_are_read_only(mount):
    run_script(f"import os\nopen('{mount}/created.txt', 'w').write('x')")
    assert not list(get_pool().runtime_directory.rglob("created.txt"))


@pytest.mark.parametrize(
    "source",
    [
        "import socket\nsocket.create_connection(('127.0.0.1', port)).sendall(b'x')",
        "import http.client\nhttp.client.HTTPConnection('127.0.0.1', port).request('GET', '/')",
    ],
)
def test_loopback_server_gets_no_connection(source, listener):
    assert run_script(source, {"port": listener.getsockname()[1]}).error
    with pytest.raises(BlockingIOError):
        listener.accept()


@pytest.mark.parametrize(
    "source",
    ["import os\nos.system(f'touch {path}')", "import subprocess\nsubprocess.run(['touch', path])"],
)
def test_no_process_starts(source, tmp_path):
    assert run_script(source, {"path": str(tmp_path / "created.txt")}).error
    assert not (tmp_path / "created.txt").exists()


def test_environment_variable_is_invisible(monkeypatch):
    monkeypatch.setenv("EVOPROC_TEST_VARIABLE", "private")
    get_pool().close()  # the next worker inherits the variable
    assert run_script("import os\nprint(os.getenv('EVOPROC_TEST_VARIABLE'))").stdout == "None\n"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("marker = 1", "print('marker' in globals())"),
        ("import math\nmath.marker = 1", "import math\nprint(hasattr(math, 'marker'))"),
        (
            "open('/data/marker', 'w').write('1')",
            "import os\nprint(os.path.exists('/data/marker'))",
        ),
    ],
)
def test_state_does_not_reach_the_next_program(first, second):
    assert run_script(first).error is None
    assert run_script(second).stdout == "False\n"


def test_file_descriptors_do_not_reach_the_worker_pipes():
    source = "import os\nos.write(1, b'text\\n')\nprint(os.read(0, 1))"
    assert run_script(source).stdout == "b''\n"


def test_inputs_are_copied():
    inputs = {"items": [1]}
    run_script("items.append(2)", inputs)
    assert inputs == {"items": [1]}


def test_each_call_gets_its_own_argument():
    grid = [1]
    source = "def f(items):\n    items.append(2)\n    return items"
    calls = sandbox.call_function(source, "f", [grid, grid]).calls
    assert [call.value for call in calls] == [[1, 2], [1, 2]]
