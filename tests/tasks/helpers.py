import contextlib
import json
import re

import pytest

import evoproc

RUBRIC = "The answer names the animal in the context."


@contextlib.contextmanager
def isolate_run(directory):
    """Give a module-scoped run a private cache and no report, as the autouse fixtures do."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("EVOPROC_CACHE", str(directory / "cache"))
        monkeypatch.setattr("evoproc.analysis.exports.report", lambda run: None)
        yield


def make_context_rows(count, start=0):
    return [
        {"context": f"Pen {number} holds animal{number}.", "question": "What is in the pen?"}
        for number in range(start, start + count)
    ]


class FunctionModel:
    """Replies with `function(request)`, and records the requests."""

    def __init__(self, function):
        self.function, self.requests = function, []

    def complete(self, request):
        self.requests.append(request)
        reply = self.function(request)
        if isinstance(reply, evoproc.Completion):
            return reply
        return evoproc.Completion(reply if isinstance(reply, str) else json.dumps(reply), 20, 5)

    @property
    def prompts(self):
        return [request.messages[-1][1] for request in self.requests]


def parse_judge_input(prompt):
    return json.loads(prompt[prompt.index("\n\n{") :])


def grade_animal(request):
    """A judge for `RUBRIC`."""
    document = parse_judge_input(request.messages[-1][1])
    is_named = re.search(r"animal\d+", document["question"])[0] in document["answer"]
    return {"reasoning": "Fine." if is_named else "Quote the context.", "score": int(is_named)}
