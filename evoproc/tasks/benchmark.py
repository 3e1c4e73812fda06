"""A benchmark: examples in splits, and how predictions for them are scored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from evoproc.common.errors import InputError
from evoproc.common.files import format_suggestion
from evoproc.common.notices import Notice
from evoproc.common.seeds import compute_digest
from evoproc.procedure.extraction.long_text import build_long_text_schema
from evoproc.procedure.schemas import (
    SECOND_ATTEMPT,
    Schema,
    build_choice_schema,
    get_answer_field,
    get_schema,
)
from evoproc.tasks.example import Example as Example
from evoproc.tasks.example import ExampleView
from evoproc.tasks.grading.graders import GRADERS, Kind, score_structure
from evoproc.tasks.grading.rubric import Judge, Rubric
from evoproc.tasks.grading.score import Score
from evoproc.tasks.grading.scorers import Scorer
from evoproc.tasks.grading.user_scorer import call_scorer

_DIGEST_FIELDS = ("id", "question", "target", "split", "labels", "solution", "program", "cluster")


@dataclass(frozen=True)
class Benchmark:
    """Examples in splits, and how predictions are scored. `load_benchmark` returns one.

    Attributes:
        name: Its name, or its file's.
        kind: `number`, `choice`, `boolean`, `text` or `grid`.
        splits: The examples of each split. `train`, `validation` and `test` are shortcuts.
        dropped_count: How many training examples were removed as duplicates of held-out ones.
        scorer: The scorer, or None for the default grader of `kind`.
        answer_schema: The JSON Schema of the last step's outputs, if the user gave one.
        derived_schema: The answer schema inferred from the golds, if no named schema fits them.
        checks_golds: Whether a run first checks that the scorer accepts the golds.
        source: The `benchmark` value that it was loaded from.
        task: The instruction that precedes every question.
        labels: The classes of a classification task.
        input_names: The named inputs, which steps may read as they do `problem_text`.
        has_golds: Whether the examples have gold answers. If not, each `target` is None.
        has_grid_tasks: Whether it holds ARC-AGI tasks, which get two attempts and equal weights.
        notices: Facts about the data that affect its scores. Each run's summary lists them.

    Example:
        benchmark = evoproc.load_benchmark("wordmath")
        print(benchmark.test[0].question, benchmark.test[0].target)
    """

    name: str
    kind: Kind
    splits: Mapping[str, tuple[Example, ...]] = field(repr=False)
    dropped_count: int = 0
    scorer: Scorer | None = None
    answer_schema: Schema | None = None
    task: str | None = None
    labels: tuple[str, ...] = ()
    derived_schema: Schema | None = None
    checks_golds: bool = True
    has_grid_tasks: bool = False
    input_names: tuple[str, ...] = ()
    has_golds: bool = True
    notices: tuple[Notice, ...] = field(default=(), repr=False, compare=False)
    source: Any = field(default=None, repr=False, compare=False)

    @property
    def train(self) -> tuple[Example, ...]:
        return self.splits.get("train", ())

    @property
    def validation(self) -> tuple[Example, ...]:
        return self.splits.get("validation", ())

    @property
    def test(self) -> tuple[Example, ...]:
        return self.splits.get("test", ())

    @property
    def rubric(self) -> Rubric | None:
        return self.scorer.rubric if self.scorer else None

    @property
    def has_custom_scorer(self) -> bool:
        return bool(self.scorer and self.scorer.is_custom)

    def get_split(self, name: str) -> tuple[Example, ...]:
        """Return the examples of the split `name`, or raise `InputError` if it has none."""
        if not self.splits.get(name):
            present = [split for split, examples in self.splits.items() if examples]
            raise InputError(
                f"{self.name} has no {name!r} split; {format_suggestion(name, present)}"
            )
        return self.splits[name]

    def get_answer_schema(self, option_labels: Sequence[str] = ()) -> Schema:
        """Return the answer schema. For a multiple-choice question, its enum is `option_labels`."""
        if self.answer_schema:
            return self.answer_schema
        if option_labels or self.labels:
            return build_choice_schema(option_labels or self.labels)
        if (
            self.kind is Kind.TEXT
            and not self.derived_schema
            and (self.rubric or not self.has_golds)
        ):
            return build_long_text_schema()
        return self.derived_schema or get_schema(GRADERS[self.kind].schema_name)

    @property
    def answer(self) -> str | Schema:
        """The answer schema as a procedure file stores it: by name, if it has one."""
        name = GRADERS[self.kind].schema_name
        return name if self.get_answer_schema() == get_schema(name) else self.get_answer_schema()

    def extract_prediction(self, outputs: Mapping[str, Any], schema: Schema) -> Any:
        """Return the answer in `outputs`; or all of `schema`'s fields, for a user's own schema."""
        if self.answer_schema and self.has_custom_scorer:
            return {name: outputs[name] for name in outputs if name in schema["properties"]}
        answer = outputs.get(get_answer_field(schema))
        if self.has_grid_tasks and SECOND_ATTEMPT in outputs and not self.has_custom_scorer:
            return {"attempt_1": answer, "attempt_2": outputs[SECOND_ATTEMPT]}
        return answer

    def score_prediction(
        self,
        prediction: Any,
        example: Example,
        state: Mapping[str, Any] | None = None,
        judge: Judge | None = None,
    ) -> Score:
        """Score `prediction` for `example`.

        `state` is the final state, for a scorer that takes it. A rubric requires `judge`.
        """
        scorer = self.scorer
        if scorer and scorer.rubric:
            assert judge, "a rubric requires `judge`"
            return judge.grade_answer(scorer.rubric, prediction, example)
        if scorer and scorer.signature:
            function, signature = scorer.function, scorer.signature
            return call_scorer(function, signature, scorer.name, prediction, example, state or {})
        if scorer and self.kind is Kind.TEXT:
            return Score(score_structure(prediction, example.target, scorer.function))
        return Score(GRADERS[self.kind].grade(prediction, example.target, example.labels))

    def get_definition(self) -> dict[str, Any]:
        """Return the manifest's record of everything but the examples."""
        return {
            "kind": self.kind,
            "answer_schema": self.answer_schema,
            "scorer": self.scorer and self.scorer.name,
            "task": self.task,
            "labels": self.labels,
            "derived_schema": self.derived_schema,
        } | ({"average_by": "cluster"} if self.has_grid_tasks else {})

    def compute_digests(self) -> dict[str, str]:
        """Return a digest for each split, of all that the solver or the scorer can read."""
        return {
            split: compute_digest([self._get_digest_fields(example) for example in examples])
            for split, examples in self.splits.items()
        }

    def _get_digest_fields(self, example: Example) -> dict[str, Any]:
        fields = {key: getattr(example, key) for key in _DIGEST_FIELDS}
        signature = self.scorer and self.scorer.signature
        if signature and signature.has_argument("example"):
            fields["cells"] = repr(sorted((example.cells or {}).items()))
        elif self.rubric:
            fields["cells"] = repr([*map(ExampleView(example).get, self.rubric.columns)])
        return fields
