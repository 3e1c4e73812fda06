"""`Step` and `Procedure`. They share a module because a step can contain a procedure."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import pydantic

from evoproc.common.config_model import ConfigModel
from evoproc.common.seeds import compute_digest
from evoproc.procedure.model.modes import ANSWER_ROW_MODES, MODEL_MODES, Mode
from evoproc.procedure.model.saving import write_document
from evoproc.procedure.model.step_options import Demo, Repeat, Retrieve
from evoproc.procedure.model.variables import CONFIDENCE_SUFFIX, FINAL, PROBLEM, Variable
from evoproc.procedure.retrieval.demo_pool import BY_REFERENCE, DemoPool, RowFilter
from evoproc.procedure.soe_format.config import EXTENSION_KEY, SoeConfig, get_model_name

MAX_STEPS = 500
MAX_SAMPLES = 256
MAX_RETRIES = 20
MAX_PERMUTATIONS = 32
MAX_SUBPROCEDURE_DEPTH = 4
DEFAULT_AGENT_CALLS = 7  # two for each of three tool uses, and one for the answer
SAMPLING_TEMPERATURE = 0.7

# The keys of a step that do not affect its first prompt.
_NON_PROMPT_KEYS = {
    "id",
    "when",
    "samples",
    "temperature",
    "outputs",
    "accept",
    "recompute",
    "repeat",
    "retries",
    "frozen",
}


class Step(ConfigModel):
    """One step of a procedure. `step.but(key=value)` returns a modified copy.

    Args:
        id: The step's label in messages. It affects neither prompts nor hashes.
        description: The instruction to the model.
        inputs: The variables that it reads from the state.
        outputs: The variables that it adds to the state.
        mode: `json`, `prose`, `program`, `python`, `choice`, `neighbors`, `constant`, `formula`,
            `vote`, `tool`, `agent`, `workflow` or `soe`.
        constant: The output of a `constant` step, as text.
        formula: The expression of a `formula` step.
        tool: The registered function of a `tool` step.
        tools: The registered functions that an `agent` may call.
        max_calls: The maximum number of model calls of an `agent`.
        workflow: The subprocedure that a `workflow` step runs.
        soe: The SOE config that an `soe` step runs.
        repeat: A loop in which each iteration reads the outputs of the previous one.
        when: A condition on the state. If it is false, the step is skipped.
        accept: A condition on the outputs. If it is false, the step fails.
        recompute: Whether to correct the arithmetic that a `prose` reply states.
        inputs_first: Whether the prompt shows the inputs before the description, not after it.
        model: A name from a config's `models`. The default is the config's `model`.
        identity: The system prompt.
        samples: The number of replies in a majority vote.
        temperature: 0 by default, or 0.7 with several samples.
        demos: Worked examples.
        retrieve: Selects further demos for each question from the procedure's `demo_pool`.
        permutations: How many orders of the options a `choice` step averages over.
        retries: How many times a failed `python` program is retried with its traceback.
        frozen: Whether the search is barred from editing or removing the step.

    Example:
        Step(description="Solve.", inputs=["problem_text"], outputs=["final_answer"], mode="prose")
    """

    id: int | str | None = None
    description: str = pydantic.Field(default="", serialization_alias="stepDescription")
    inputs: tuple[Variable, ...] = ()
    outputs: tuple[Variable, ...] = pydantic.Field(default=(), serialization_alias="output")
    mode: Mode = Mode.JSON
    formula: str | None = None
    tool: str | None = None
    when: str | None = None
    identity: str | None = None
    samples: Annotated[int, pydantic.Field(ge=1, le=MAX_SAMPLES)] = 1
    temperature: Annotated[float, pydantic.Field(ge=0, le=2)] | None = None
    demos: tuple[Demo, ...] = ()
    accept: str | None = None
    recompute: bool = False
    inputs_first: bool = False
    model: Annotated[str, pydantic.Field(min_length=1)] | None = None
    tools: tuple[str, ...] = ()
    max_calls: Annotated[int, pydantic.Field(ge=3, le=100)] | None = None
    workflow: Procedure | None = None
    soe: SoeConfig | None = None
    repeat: Repeat | None = None
    retries: Annotated[int, pydantic.Field(ge=0, le=MAX_RETRIES)] = 0
    frozen: bool = False
    retrieve: Retrieve | None = None
    permutations: Annotated[int, pydantic.Field(ge=1, le=MAX_PERMUTATIONS)] = 1
    constant: str | None = None

    @classmethod
    def get_key_aliases(cls) -> dict[str, str]:
        """Map each alternative key of the file format to its field."""
        return {
            "stepDescription": "description",
            "step_description": "description",
            "output": "outputs",
        }

    @property
    def input_names(self) -> list[str]:
        return [variable.name for variable in self.inputs]

    @property
    def output_names(self) -> list[str]:
        return [variable.name for variable in self.outputs]

    @property
    def confidence_name(self) -> str | None:
        """The state variable for the confidence of a `choice` or `neighbors` step."""
        if self.mode in (Mode.CHOICE, Mode.NEIGHBORS) and self.outputs:
            return self.outputs[0].name + CONFIDENCE_SUFFIX
        return None

    @property
    def written_names(self) -> list[str]:
        """The variables that the step adds to the state: its outputs, and any confidence."""
        return [*self.output_names, *filter(None, [self.confidence_name])]

    def build_row_filter(self, answers: bool) -> RowFilter:
        """Return the filter for usable pool rows. `answers` is whether the output is an answer."""
        if self.retrieve and self.retrieve.replies:
            return RowFilter(self.retrieve.replies, accepts_reply=False, accepts_answer=False)
        uses_answers = answers and self.mode in ANSWER_ROW_MODES
        return RowFilter(str(self.mode), accepts_reply=True, accepts_answer=uses_answers)

    @property
    def calls_model(self) -> bool:
        return self.mode in MODEL_MODES

    @property
    def until(self) -> str | None:
        return self.repeat.until if self.repeat else None

    @property
    def call_limit(self) -> int:
        return self.max_calls or DEFAULT_AGENT_CALLS

    @property
    def models(self) -> list[str | None]:
        """The names of the models that the step calls. None is the default model."""
        if self.workflow:
            return self.workflow.models
        if self.soe:
            names = [get_model_name(node) for node in self.soe.find_model_nodes().values()]
            names += [None] * self.soe.uses_built_ins  # a built-in tool may inject a node
            return [
                *names,
                *(name for step in self.inner_steps if step.soe for name in step.models),
            ]
        return [self.model] if self.calls_model else []

    @property
    def inner_steps(self) -> tuple[Step, ...]:
        """The steps of the subprocedure, or those that were compiled into the SOE config."""
        if self.workflow:
            return self.workflow.steps
        nodes = self.soe.find_model_nodes().items() if self.soe else ()
        return tuple(
            Step.parse(node[EXTENSION_KEY].get("step"), node_path)
            for node_path, node in nodes
            if isinstance(node.get(EXTENSION_KEY), dict)
        )

    @property
    def outputs_an_answer(self) -> bool:
        """Whether the step has exactly one output, of type `answer`, as a voter does."""
        return [variable.type for variable in self.outputs] == ["answer"]

    @property
    def sampling_temperature(self) -> float:
        if self.temperature is not None:
            return self.temperature
        return SAMPLING_TEMPERATURE if self.samples > 1 else 0.0

    @property
    def prompt_hash(self) -> str:
        """A hash that is equal for steps that send the same prompts, in any procedure.

        It omits the demo pool, so it compares steps that retrieve only if they share one.
        """
        fields = self.model_dump(exclude={*_NON_PROMPT_KEYS, "workflow"}, exclude_defaults=True)
        subprocedure = self.workflow
        inner_steps = [
            (step.prompt_hash, step.model_dump(include=_NON_PROMPT_KEYS - {"id", "frozen"}))
            for step in (subprocedure.steps if subprocedure else ())
        ]
        inner_task = subprocedure and subprocedure.task
        return compute_digest(fields, self.sampling_temperature, inner_task, inner_steps)


class Procedure(ConfigModel):
    """Steps over one state, from `problem_text` to `final_answer`.

    Args:
        name: A title. It appears in no prompt.
        steps: The steps, in the order in which they run.
        task: Text that precedes each step's description in its prompt.
        answer: The name of the answer's schema, or a JSON Schema, used if the caller passes none.
        demo_pool: The examples from which steps `retrieve`: a list of rows, or a `DemoPool`.
        inputs: The names of the problem's parts, such as `context`, which steps may read as they
            do `problem_text`.

    Example:
        procedure = evoproc.load_procedure("best.json")
        procedure.with_steps(*procedure.steps[1:]).save("shorter.yaml")
    """

    name: str | None = pydantic.Field(default=None, serialization_alias="NameDescription")
    steps: Annotated[tuple[Step, ...], pydantic.Field(min_length=1, max_length=MAX_STEPS)]
    task: str | None = None
    answer: str | dict[str, pydantic.JsonValue] | None = None
    demo_pool: DemoPool | None = None
    inputs: tuple[str, ...] = ()

    @classmethod
    def get_key_aliases(cls) -> dict[str, str]:
        """Map each alternative key of the file format to its field."""
        return {"NameDescription": "name", "name_description": "name"}

    @pydantic.model_validator(mode="after")
    def _validate_limits(self) -> Procedure:
        level = self.steps
        step_count = len(level)
        for _ in range(MAX_SUBPROCEDURE_DEPTH + 1):
            level = tuple(inner for step in level if step.workflow for inner in step.workflow.steps)
            step_count += len(level)
            if step_count > MAX_STEPS:
                raise ValueError(f"more than {MAX_STEPS} steps, including those of subprocedures")
        if level:
            raise ValueError(f"subprocedures are nested more than {MAX_SUBPROCEDURE_DEPTH} deep")
        return self

    @property
    def hash(self) -> str:
        """A hash of the steps without their ids. It omits `task`, which is constant in a run."""
        steps = [
            step.model_dump(exclude={"id"}, exclude_defaults=True, context=BY_REFERENCE)
            for step in self.steps
        ]
        if self.demo_pool and self.retrieves:
            return compute_digest(steps, self.demo_pool.digest)[:12]
        return compute_digest(steps)[:12]

    @property
    def retrieves(self) -> bool:
        """Whether a step retrieves from `demo_pool`, here or in a subprocedure with no pool."""
        return any(
            step.retrieve
            or (step.workflow and not step.workflow.demo_pool and step.workflow.retrieves)
            for step in self.steps
        )

    @property
    def demo_pools(self) -> list[DemoPool]:
        """The distinct pools of this procedure and its subprocedures."""
        subprocedures = [step.workflow for step in self.steps if step.workflow]
        pools = [self.demo_pool, *(pool for inner in subprocedures for pool in inner.demo_pools)]
        return list(dict.fromkeys(filter(None, pools)))

    @property
    def demos(self) -> list[Demo]:
        """The demos of all steps and of the nodes in their SOE configs, but no pool rows."""
        demos: list[Demo] = []
        for step in self.list_all_steps():
            demos += step.demos
            for demo in step.soe.evoproc.demos if step.soe else ():
                demos.append(
                    Demo(inputs={PROBLEM: demo.question}, reply=demo.reply, source=demo.source)
                )
        return demos

    @property
    def tool_names(self) -> list[str]:
        names: list[str] = []
        for step in self.list_all_steps():
            names += [*filter(None, [step.tool]), *step.tools]
            names += step.soe.tool_names if step.soe else []
        return list(dict.fromkeys(names))

    def list_all_steps(self) -> list[Step]:
        """Return `steps`, followed by all nested steps in breadth-first order."""
        steps = list(self.steps)
        for step in steps:
            steps += step.inner_steps
        return steps

    @property
    def soe_config(self) -> SoeConfig | None:
        """The SOE config, if the procedure only wraps one as `from_soe_config` does."""
        config = self.steps[0].soe
        return config if config and self.hash == Procedure.from_soe_config(config).hash else None

    @classmethod
    def from_soe_config(cls, config: SoeConfig) -> Procedure:
        """Return a procedure with one step, which runs the SOE `config`."""
        settings = config.evoproc
        step = Step(
            id=1,
            inputs=(Variable(name=PROBLEM),),
            outputs=(Variable(name=FINAL),),
            mode=Mode.SOE,
            soe=config.but(evoproc=settings.but(answer=None)),
        )
        return cls(steps=(step,), answer=settings.answer)

    @property
    def models(self) -> list[str | None]:
        """The distinct names of the models that the steps call. None is the default model."""
        return list(dict.fromkeys(name for step in self.steps for name in step.models))

    def with_default_model(self, name: str | None) -> Procedure:
        """Return a copy in which each step without a `model` calls the model `name`."""
        if name is None or None not in self.models:
            return self
        steps = []
        for step in self.steps:
            if step.workflow:
                step = step.but(workflow=step.workflow.with_default_model(name))
            steps.append(step.but(model=step.model or name) if step.calls_model else step)
        return self.but(steps=steps)

    def format_step_label(self, index: int) -> str:
        """Return the label that messages use for the step at `index`."""
        step_id = self.steps[index].id
        return f"Step {index + 1 if step_id is None else step_id}"

    def with_steps(self, *steps: Step) -> Procedure:
        """Return a copy that has `steps`, with ids numbered from 1."""
        numbered = [step.model_copy(update={"id": n}) for n, step in enumerate(steps, 1)]
        return self.but(steps=numbered)

    def to_dict(self, *, inline_pools: bool = True) -> dict[str, Any]:
        """Return the procedure as the JSON data of its file.

        Args:
            inline_pools: If false, each demo pool is `{"digest": ...}`, which validates only in a
                process that holds that pool.
        """
        context = None if inline_pools else BY_REFERENCE
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True, context=context)

    def save(self, path: str | Path) -> None:
        """Write the procedure to a file. A wrapped SOE config is written as an SOE config.

        Args:
            path: The output file: YAML if it ends in .yaml or .yml, and otherwise JSON.
        """
        document = self.to_dict()
        if config := self.soe_config:
            document = config.but(evoproc=config.evoproc.but(answer=self.answer)).to_dict()
        write_document(Path(path), document, has_demo_pool=bool(self.demo_pools))


Step.model_rebuild()  # resolves the forward reference to `Procedure`

ProcedureLike = Procedure | Mapping[str, Any] | str | Path
