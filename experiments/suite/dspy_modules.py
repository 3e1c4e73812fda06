"""The DSPy modules of the study: the general ones, and those that an expert would pick."""

import difflib
import threading
from functools import cache
from typing import Literal

from evoproc import sandbox
from evoproc.procedure.extraction.python_code import extract_python_code
from experiments.suite.dspy_engine import dspy, record_failure

_EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"  # as in DSPy's example of KNNFewShot
_NEIGHBOR_COUNT = 6
# The instruction and the demo of the Python candidate in our initial population.
_PROGRAM_INSTRUCTION = "Reply only with a short Python program that prints the answer."
_FORMAT_DEMO = {
    "question": "How many different letters are in the word banana?",
    "python_code": 'letters = set("banana")\nprint(len(letters))',
}


def build_signature(benchmark, lists_labels=True):
    """Return `question -> answer`. With `lists_labels`, the classes are the answer's type."""
    instruction = benchmark.task or "Answer the question."
    if benchmark.train[0].labels:
        instruction += " The answer is the label of the right option."
    answer_type = Literal[benchmark.labels] if benchmark.labels and lists_labels else str
    signature = dspy.Signature("question -> answer", instruction)
    return signature.with_updated_fields("answer", type_=answer_type)


class ProgramOfThought(dspy.Module):
    """Writes a program, runs it in our sandbox, and rewrites it once if it fails.

    DSPy 3.5 has no module of this name. The result has the program's `source` and its `output`.
    """

    def __init__(self):
        super().__init__()
        self.write = dspy.Predict(dspy.Signature("question -> python_code", _PROGRAM_INSTRUCTION))
        self.write.demos = [dspy.Example(**_FORMAT_DEMO)]

    def forward(self, question):
        source, output, error = self._run_attempt(question, question)
        if error:
            prompt = f"{question}\n\nThis program failed:\n{source}\n\n{error}"
            source, output, _ = self._run_attempt(question, prompt)
        return dspy.Prediction(source=source, output=output)

    def _run_attempt(self, question, prompt):
        source = extract_python_code(self.write(question=prompt).python_code)
        with record_failure():
            execution = sandbox.run_script(source, {"question": question}, ())
        output = "" if execution.error else execution.stdout.strip() or execution.value
        return source, output, None if output else execution.error or "It printed nothing."


def build_retriever(demos):
    """Return a function from `question` to its nearest `demos`, the nearest first."""
    return dspy.KNN(_NEIGHBOR_COUNT, demos, dspy.Embedder(embed_texts, caching=False))


class NearestFewShot(dspy.Module):
    """KNNFewShot with the nearest demo last. A reply that is no demo's class gets the nearest's."""

    def __init__(self, benchmark, retrieve_demos):
        super().__init__()
        self.predict = dspy.Predict(build_signature(benchmark, lists_labels=False))
        self._is_classification = bool(benchmark.labels)
        self._retrieve_demos = retrieve_demos

    def forward(self, question):
        demos = self._retrieve_demos(question=question)
        result = self.predict(question=question, demos=demos[::-1])
        if not self._is_classification:
            return result
        labels = [demo.answer for demo in demos]
        matches = difflib.get_close_matches(result.answer, labels, n=1)
        return dspy.Prediction(answer=(matches or labels)[0])


_embedding_lock = threading.Lock()


@cache
def _load_embedding_model():
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(_EMBEDDING_MODEL, device="cpu")


def embed_texts(texts):
    """Return a unit vector for each of `texts`."""
    with _embedding_lock:  # the tokenizer is not thread-safe
        return _load_embedding_model().encode(texts, normalize_embeddings=True)
