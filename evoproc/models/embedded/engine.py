"""The embedded engine: OpenVINO GenAI with continuous batching, driven by one thread."""

import itertools
import json
import queue
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from evoproc.common.errors import BackendError
from evoproc.models.base import LABEL_FIELD, Completion, Finish, Request
from evoproc.models.deadline import CallCancelled, DeadlineExceeded, wait_for_result
from evoproc.models.embedded.grammar import build_grammar
from evoproc.models.embedded.memory import compute_cache_gigabytes, get_available_memory
from evoproc.models.embedded.prefixes import Blocks, PrefixGate, hash_blocks
from evoproc.models.labels import REPLY_PREFIX, TokenLogprobs, TokenPath, score_labels
from evoproc.models.settings import Settings

MAX_TOKENS = 512
CONCURRENCY = 48
PROPERTIES = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 128}
_TOP_TOKEN_COUNT = 64  # next tokens that one step of label scoring lists


@dataclass(eq=False)
class _Job:
    request: Request
    prompt: Any  # a tensor of token ids
    blocks: Blocks
    result: Future[list[Any]]  # the engine's outputs
    lists_next_tokens: bool = False  # one output for each likely next token, in place of a reply
    handle: Any = None
    is_prefilled: bool = False  # the engine has computed its prompt
    is_abandoned: bool = False  # its caller was cancelled, or the deadline has passed


class LocalModel:
    def __init__(self, directory: Path, settings: Settings) -> None:
        import openvino_genai

        self._genai = openvino_genai
        self._directory = directory
        self._tokenizer = openvino_genai.Tokenizer(directory)
        if not self._tokenizer.chat_template:
            raise BackendError(f"{directory} has no chat template; use an instruction-tuned model")
        # OpenVINO deadlocks if two threads are the first to read a tensor's data, so one is read
        # here.
        _ = self._tokenizer.encode("warm").input_ids.data
        trained_context = json.loads((directory / "config.json").read_bytes()).get(
            "max_position_embeddings", 8192
        )
        self.context: int = min(settings.context or 8192, trained_context)
        self.max_tokens = settings.max_tokens or MAX_TOKENS
        prefix = self._tokenizer.encode(REPLY_PREFIX, add_special_tokens=False)
        self._reply_prefix_ids: list[int] = prefix.input_ids.data[0].tolist()
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._failure: BackendError | None = None
        self._thread = threading.Thread(target=self._run_engine, name="evoproc-engine", daemon=True)
        self._thread.start()

    @property
    def is_running(self) -> bool:
        return self._failure is None

    def encode_prompt(self, request: Request) -> Any:
        with self._lock:
            text = self._tokenizer.apply_chat_template(request.chat, add_generation_prompt=True)
            return self._tokenizer.encode(text, add_special_tokens=False).input_ids

    def count_prompt_tokens(self, request: Request) -> int:
        return int(self.encode_prompt(request).shape[1])

    def complete(self, request: Request) -> Completion:
        prompt = self.encode_prompt(request)
        if prompt.shape[1] >= self.context:
            return Completion("", finish=Finish.PROMPT_TOO_LONG)
        if request.labels and (scored := self._score_labels(request, prompt)):
            return scored
        (output,) = self._run_job(request, prompt)
        is_complete = output.finish_reason == self._genai.GenerationFinishReason.STOP
        finish = Finish.STOP if is_complete else Finish.CUT_OFF
        with self._lock:
            text = self._tokenizer.decode(output.generated_ids)
        return Completion(text, int(prompt.shape[1]), len(output.generated_ids), finish)

    def _score_labels(self, request: Request, prompt: Any) -> Completion | None:
        """Score `request.labels` after `REPLY_PREFIX`. None if the likely tokens do not suffice.

        The prompt is computed once. Labels that share a first token take one more step for each
        shared token, which finds the prompt in the prefix cache.
        """
        import numpy
        import openvino  # type: ignore[import-untyped,unused-ignore]

        prompt_ids: list[int] = prompt.data[0].tolist()
        limit = min(request.get_token_limit(self.max_tokens), self.context - len(prompt_ids))
        prefix_ids = self._reply_prefix_ids
        reply_token_count = len(prefix_ids)
        ids_by_token: dict[bytes, int] = {}
        with self._lock:  # so that the vocabulary is read once
            tokens_by_id = self._tokens_by_id

        def get_next_tokens(path: TokenPath) -> TokenLogprobs | None:
            nonlocal reply_token_count
            if reply_token_count >= limit:
                return None
            reply_token_count += 1
            token_ids = [*prompt_ids, *prefix_ids, *(ids_by_token[token] for token in path)]
            tensor = openvino.Tensor(numpy.array([token_ids], dtype=numpy.int64))
            logprobs: dict[bytes, float] = {}
            for output in self._run_job(request, tensor, lists_next_tokens=True):
                token = tokens_by_id.get(output.generated_ids[0], b"")
                ids_by_token.setdefault(token, output.generated_ids[0])
                logprobs.setdefault(token, output.generated_log_probs[0])
            return logprobs

        label_logprobs = score_labels(request.labels, get_next_tokens)
        if label_logprobs is None:
            return None
        reply = {LABEL_FIELD: max(request.labels, key=label_logprobs.__getitem__)}
        return Completion(
            json.dumps(reply),
            len(prompt_ids),
            min(reply_token_count, limit),
            label_logprobs=label_logprobs,
        )

    @cached_property
    def _tokens_by_id(self) -> dict[int, bytes]:
        return {token_id: token for token, token_id in self._tokenizer.get_vocab().items()}

    def _run_job(self, request: Request, prompt: Any, lists_next_tokens: bool = False) -> Any:
        blocks = hash_blocks(prompt.data[0].tolist())
        job = _Job(request, prompt, blocks, Future(), lists_next_tokens)
        with self._lock:
            if self._failure:
                raise self._failure
            self._jobs.put(job)
        try:
            return wait_for_result(job.result)
        except DeadlineExceeded, CallCancelled:
            job.is_abandoned = True
            raise

    def close(self) -> None:
        self._jobs.put(None)
        self._thread.join()

    def open_pipeline(self, properties: Mapping[str, Any] = PROPERTIES, **scheduling: int) -> Any:
        scheduler = self._genai.SchedulerConfig()
        weights = (self._directory / "openvino_model.bin").stat().st_size
        scheduler.cache_size = compute_cache_gigabytes(get_available_memory(), weights)
        scheduler.enable_prefix_caching = True
        for name, value in scheduling.items():
            setattr(scheduler, name, value)
        return self._genai.ContinuousBatchingPipeline(
            self._directory, scheduler, "CPU", dict(properties)
        )

    def build_generation_config(self, pipeline: Any, request: Request, prompt_tokens: int) -> Any:
        config = pipeline.get_config()
        config.max_new_tokens = min(
            request.get_token_limit(self.max_tokens), self.context - prompt_tokens
        )
        config.do_sample = request.temperature > 0
        config.repetition_penalty = 1.0
        if config.do_sample:
            config.temperature = request.temperature
            config.top_k = 40
            config.top_p = 1.0
            config.rng_seed = request.seed
        if request.schema:
            grammar = build_grammar(request.schema)
            config.structured_output_config = self._genai.StructuredOutputConfig(grammar=grammar)
        return config

    def _build_config(self, pipeline: Any, job: _Job) -> Any:
        if not job.lists_next_tokens:
            return self.build_generation_config(pipeline, job.request, job.prompt.shape[1])
        # `logprobs` covers only the chosen token, and one step of beam search lists the others.
        config = pipeline.get_config()
        config.max_new_tokens = 1
        config.do_sample = False
        config.repetition_penalty = 1.0
        config.num_beams = config.num_return_sequences = _TOP_TOKEN_COUNT
        return config

    def _run_engine(self) -> None:
        jobs: list[_Job] = []
        failure = BackendError("the embedded engine was closed")
        try:
            self._run_step_loop(jobs)
        except RuntimeError as error:
            failure = BackendError(f"the embedded engine failed: {error}")
        finally:
            with self._lock:
                self._failure = failure
            while not self._jobs.empty():
                jobs += filter(None, [self._jobs.get()])
            for job in jobs:
                job.result.set_exception(failure)

    def _run_step_loop(self, jobs: list[_Job]) -> None:
        pipeline = None  # loaded by the first request: replaying a stored run needs none
        request_ids, gate = itertools.count(), PrefixGate()
        while True:
            while not jobs or not self._jobs.empty():
                job = self._jobs.get()
                if job is None:
                    return self._cancel_jobs(pipeline, jobs)
                jobs.append(job)
                if self._jobs.empty():
                    _wait_for_idle_threads()
            pipeline = pipeline or self.open_pipeline()
            if abandoned := [job for job in jobs if job.is_abandoned]:
                self._cancel_jobs(pipeline, abandoned)
                jobs[:] = [job for job in jobs if job not in abandoned]
                continue
            for job in _select_ready_jobs(jobs, gate):
                config = self._build_config(pipeline, job)
                job.handle = pipeline.add_request(next(request_ids), job.prompt, config)
            pipeline.step()
            for job in jobs:
                if job.handle and not job.is_prefilled and job.handle.can_read():
                    job.is_prefilled = True
                    gate.mark_computed(job.blocks)
            running = self._genai.GenerationStatus.RUNNING
            finished = [job for job in jobs if job.handle and job.handle.get_status() != running]
            for job in finished:
                job.result.set_result(self._read_outputs(job))
                jobs.remove(job)
            if finished:
                _wait_for_idle_threads()

    def _cancel_jobs(self, pipeline: Any, jobs: list[_Job]) -> None:
        started = [job for job in jobs if job.handle]
        for job in started:
            job.handle.cancel()
        if started:
            pipeline.step()  # frees their cache blocks; the engine reports a leak otherwise

    def _read_outputs(self, job: _Job) -> list[Any]:
        if job.handle.get_status() != self._genai.GenerationStatus.FINISHED:
            raise RuntimeError("a request did not fit in memory; free some, or lower `context`")
        return list(job.handle.read_all())


def _wait_for_idle_threads() -> None:
    """Wait, for at most a tenth of a second, until this process's other threads are idle.

    The engine holds the GIL through each step. Without a pause, a caller takes many steps to store
    a reply and send its next request, and the batch runs below capacity.
    """
    for _ in range(50):
        cpu_start = time.process_time()
        time.sleep(0.002)
        if time.process_time() - cpu_start < 0.0005:
            return


def _select_ready_jobs(jobs: list[_Job], gate: PrefixGate) -> list[_Job]:
    """Return those of `jobs` that are waiting and that `gate` admits."""
    waiting = [job for job in jobs if not job.handle]
    if not waiting:
        return []
    prefilling = [job.blocks for job in jobs if job.handle and not job.is_prefilled]
    decoding = [job.blocks for job in jobs if job.is_prefilled]
    return list(
        itertools.compress(
            waiting, gate.admit_prompts([job.blocks for job in waiting], prefilling, decoding)
        )
    )
