"""Fake models, and an HTTP server that puts one behind Ollama's and OpenAI's protocols."""

import contextlib
import json
import re
import socket
import struct
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import soe
from soe.local_backends import create_in_memory_backends

import evoproc
from evoproc import Completion, Request, sandbox
from evoproc.common.seeds import derive_rng


def make_sums(count, start=0):
    return [
        {"question": f"What is {n} plus {n * 7 % 50 + 3}?", "answer": n + n * 7 % 50 + 3}
        for n in range(start, start + count)
    ]


def make_worked_sums(count, start=0):
    def add_solution(row):
        a, b = re.findall(r"\d+", row["question"])
        return row | {
            "answer": f"The sum is {a} + {b} ="
            f" <<{a}+{b}={row['answer']}>>{row['answer']}.\n#### {row['answer']}"
        }

    return [add_solution(row) for row in make_sums(count, start)]


def make_step(description, inputs, outputs, **options):
    def parse_variables(names):
        return [
            {"name": n.partition(":")[0], "type": n.partition(":")[2] or None}
            for n in names.split()
        ]

    return {
        "stepDescription": description,
        "inputs": parse_variables(inputs),
        "output": parse_variables(outputs),
        **options,
    }


def make_procedure(*steps):
    return {"steps": [{"id": number, **step} for number, step in enumerate(steps, 1)]}


class ScriptedQuery:
    """A `query_fn` that returns `replies` in order, and records its arguments."""

    def __init__(self, *replies):
        self.replies = [reply if isinstance(reply, str) else json.dumps(reply) for reply in replies]
        self.calls = []

    def __call__(self, prompt, model, fmt, seed):
        self.calls.append((prompt, model, fmt, seed))
        return self.replies[len(self.calls) - 1]


class Adder:
    """Answers `make_sums` questions correctly with probability `get_accuracy(request, mode)`."""

    def __init__(self, get_accuracy=None, salt=0, wrong_answers=30):
        self.get_accuracy = get_accuracy or (
            lambda request, mode: (
                {"json": 0.2, "prose": 0.5, "program": 0.5}[mode]
                + 0.1 * (len(request.messages) > 2)
            )
        )
        self.salt, self.wrong_answers = salt, wrong_answers
        self.requests = []

    def complete(self, request):
        self.requests.append(request)
        rng = derive_rng(self.salt, request.messages, request.seed if request.temperature else 0)
        prompt = request.messages[-1][1]
        asks_for_code = "name = expression" in prompt or "Python program" in prompt
        mode = "json" if request.schema else "program" if asks_for_code else "prose"
        operands = re.findall(
            r"What is (\d+) plus (\d+)", "".join(text for _, text in request.messages)
        )
        a, b = map(int, operands[-1]) if operands else (0, 0)
        b += (
            0
            if rng.random() < self.get_accuracy(request, mode)
            else rng.randint(1, self.wrong_answers)
        )
        if mode == "json":
            text = json.dumps(
                {
                    name: self._make_value(name, schema, a + b, rng)
                    for name, schema in request.schema["properties"].items()
                }
            )
        else:
            text = f"answer = {a} + {b}" if mode == "program" else f"Adding gives {a + b}."
        return Completion(
            text, sum(len(content) for _, content in request.messages) // 4, len(text) // 4
        )

    def _make_value(self, name, schema, total, rng):
        if "enum" in schema:
            return rng.choice(schema["enum"])
        if name == "instruction":
            return f"Add the numbers {rng.choice(['with care', 'slowly', 'twice', 'in order'])}."
        if schema["type"] == "boolean":
            return rng.random() < 0.5
        return 1 if name == "confidence" else str(total) if schema["type"] == "string" else total


def bypass_sandbox_for_sums(monkeypatch):
    """A search on `Adder` writes thousands of one-line sums. All other programs really run."""
    run_script = sandbox.run_script

    def run_or_add(source, inputs, names):
        if not names and (match := re.fullmatch(r"answer = (\d+) \+ (\d+)", source)):
            return sandbox.Execution(stdout=f"{int(match[1]) + int(match[2])}\n")
        return run_script(source, inputs, names)

    monkeypatch.setattr(sandbox, "run_script", run_or_add)


class BlockingModel(Adder):
    """A correct `Adder` whose calls wait for `released`, or for `delay` seconds."""

    def __init__(self, delay=60):
        super().__init__(lambda *_: 1)
        self.released = threading.Event()
        self.active_count = self.peak_count = 0
        self._delay = delay
        self._lock = threading.Lock()

    def wait_for_release(self):
        self.released.wait(self._delay)

    def complete(self, request):
        with self._lock:
            self.active_count += 1
            self.peak_count = max(self.peak_count, self.active_count)
        self.wait_for_release()
        with self._lock:
            self.active_count -= 1
        return super().complete(request)


class ConstantModel:
    def __init__(self, text, finish="stop"):
        self.completion = Completion(text, 10, 5, finish)

    def complete(self, request):
        return self.completion


class Server(ThreadingHTTPServer):
    """`fault(body)` may name a way to fail a request, or give a (status, body, headers)."""

    request_queue_size = 256

    def __init__(self, model):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.model, self.name, self.digest, self.version = model, "fake", "sha256:1", "0.24.0"
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.pages = {}  # by path, in place of the usual ones
        self.capabilities = ["completion"]
        self.fault = lambda body: None
        self.bodies, self.answered, self.headers = [], [], []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, client_address):
        """Ignore the error: tests kill clients on purpose."""

    def stop(self):
        self.fault = lambda body: "reset"  # for connections that are kept alive
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def send_json(self, status, body, headers=(), is_truncated=False):
        data = json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": str(len(data)), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data[: len(data) // 2] if is_truncated else data)
        self.close_connection = is_truncated

    def send_slowly(self):
        self.send_response(200)
        self.send_header("Content-Length", "9999")
        self.end_headers()
        for _ in range(1000):
            self.wfile.write(b" ")
            time.sleep(0.02)

    def do_GET(self):
        pages = {
            "/api/version": {"version": self.server.version},
            "/api/tags": {
                "models": [{"model": f"{self.server.name}:latest", "digest": self.server.digest}]
            },
            "/v1/models": {
                "data": [
                    {
                        "id": "fake",
                        "root": self.server.digest,
                        "created": time.time(),
                        "max_model_len": 2048,
                    }
                ]
            },
        }
        pages |= self.server.pages
        self.send_json(200 if self.path in pages else 404, pages.get(self.path, {}))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/api/show":
            return self.send_json(200, {"capabilities": self.server.capabilities})
        self.server.bodies.append(body)
        self.server.headers.append(self.headers)
        fault = self.server.fault(body)
        if isinstance(fault, tuple):
            return self.send_json(*fault)
        if fault == "trickle":
            return self.send_slowly()
        if fault in (429, 503):
            return self.send_json(fault, {"error": "busy"}, {"Retry-After": "0"})
        if fault in ("reset", "timeout"):
            time.sleep(1.5 * (fault == "timeout"))
            with contextlib.suppress(OSError):
                self.connection.setsockopt(
                    socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                )
            self.close_connection = True
            return None
        options = body.get("options", body)
        schema = body.get("format") or body.get("response_format", {}).get("json_schema", {}).get(
            "schema"
        )
        messages = tuple(
            (message["role"], message.get("content", "")) for message in body["messages"]
        )
        reply = self.server.model.complete(
            Request(messages, schema, options["temperature"], options["seed"])
        )
        if not fault:
            self.server.answered.append((json.dumps(body), reply.tokens))
        message, reason = (
            {"role": "assistant", "content": reply.text},
            "stop" if reply.finish == "stop" else "length",
        )
        if self.path == "/api/chat":
            counts = {
                "prompt_eval_count": reply.prompt_tokens,
                "eval_count": reply.completion_tokens,
            }
            return self.send_json(
                200,
                {"message": message, "done": True, "done_reason": reason, **counts},
                is_truncated=bool(fault),
            )
        usage = {"prompt_tokens": reply.prompt_tokens, "completion_tokens": reply.completion_tokens}
        return self.send_json(
            200,
            {"choices": [{"message": message, "finish_reason": reason}], "usage": usage},
            is_truncated=bool(fault),
        )


def run_on_plain_soe(config, question, model, **options):
    """Return the final state of the compiled `config` on unmodified SOE."""
    backends = create_in_memory_backends()
    call_llm = evoproc.make_call_llm(model, **options)
    _, broadcast = soe.create_all_nodes(backends, call_llm, evoproc.make_tools_registry())
    start = {"problem_text": question}
    run = soe.orchestrate(config, "procedure", ["START"], start, backends, broadcast)
    return evoproc.state_from_context(config, backends.context.get_context(run))


def build_chat_body(content="Answer: 3", finish_reason="stop", usage=None, **message):
    """Return the body of an OpenAI-compatible response."""
    choice = {"message": {"content": content, **message}, "finish_reason": finish_reason}
    return {"choices": [choice], "usage": usage}
