"""Connects DSPy to our models. Import `dspy` from here, so that it is configured first."""

import contextlib
import logging
import os
import threading
import weakref
from collections import Counter

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "true"  # otherwise DSPy downloads a price list

import dspy
import tqdm
from dspy import lm15

import evoproc
from evoproc.common.seeds import derive_seed


class _UnclearableSet(weakref.WeakSet):
    def clear(self):
        """DSPy clears tqdm's set of bars, which raises KeyError in a thread that creates one."""


tqdm.tqdm._instances = _UnclearableSet()
logging.getLogger("dspy").setLevel(logging.CRITICAL)  # it logs each reply that it cannot parse


class _Engine:
    """DSPy's engine protocol over an `evoproc.Model`."""

    supports_response_schema = True
    supported_params = ("response_format",)

    def __init__(self, model):
        self._model, self._sample_counts, self._lock = model, Counter(), threading.Lock()

    def complete(self, request):
        system = [("system", request.system)] if request.system else []
        messages = (*system, *((message.role, message.text or "") for message in request.messages))
        temperature = request.config.temperature or 0.0
        with self._lock:
            self._sample_counts[messages] += bool(temperature)
            seed = derive_seed(self._sample_counts[messages])
        schema = (request.config.response_format or {}).get("schema")
        with record_failure():
            reply = self._model.complete(evoproc.Request(messages, schema, temperature, seed))
        usage = lm15.Usage(input_tokens=reply.prompt_tokens, output_tokens=reply.completion_tokens)
        message = lm15.Message.assistant([lm15.TextPart(reply.text)])
        finish = "stop" if reply.finish == "stop" else "length"
        return lm15.Response(None, "metered", message, finish, usage)


@contextlib.contextmanager
def record_failure():
    """Record an exception for `use_model` to raise, since DSPy would score it as a wrong answer."""
    failures = dspy.settings.failures
    if failures:
        raise failures[0]
    try:
        yield
    except Exception as error:
        failures.append(error)
        raise


@contextlib.contextmanager
def use_model(model, adapter):
    """Run DSPy on `model` with `adapter`. Equal blocks draw equal samples, so they replay."""
    failures = []
    lm = dspy.LM("metered", engine=_Engine(model), temperature=0.0, cache=False, num_retries=0)
    try:
        with dspy.context(lm=lm, adapter=adapter, disable_history=True, failures=failures):
            yield
    finally:
        if failures:
            raise failures[0]
