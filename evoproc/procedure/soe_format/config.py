"""The model of an SOE config, hand-written or compiled, and of its `evoproc` settings."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, NamedTuple

import pydantic
from pydantic import JsonValue

from evoproc.common.config_model import ConfigModel

EXTENSION_KEY = "evoproc"  # at the top of a config and in a compiled node; SOE ignores it
COMPILED_WORKFLOW, COMPILED_ANSWER = "procedure", "answer"
_DEFAULT_WORKFLOW, _DEFAULT_ANSWER_FIELD = "main", "final_answer"

Node = dict[str, Any]


class NodeDemo(ConfigModel):
    """A worked example that precedes a node's prompt."""

    node: str
    source: str  # the id of the training question
    question: str
    prompt: str
    reply: str


class SoeSettings(ConfigModel):
    """The entry point of a run, and the context fields of the question and the answer."""

    workflow: str | None = None
    signal: str = "START"
    question_field: str = "problem_text"
    answer_field: str | None = None
    max_calls: Annotated[int, pydantic.Field(ge=1, le=1000)] = 50  # for one question
    answer: str | dict[str, JsonValue] | None = None
    demos: tuple[NodeDemo, ...] = ()


class NodePath(NamedTuple):
    workflow: str
    node: str

    def __str__(self) -> str:
        return f"{self.workflow}/{self.node}"


class SoeConfig(ConfigModel):
    workflows: Annotated[dict[str, dict[str, dict[str, JsonValue]]], pydantic.Field(min_length=1)]
    context_schema: dict[str, JsonValue] = {}
    identities: dict[str, str] = {}
    evoproc: SoeSettings = SoeSettings()

    @pydantic.model_validator(mode="wrap")
    @classmethod
    def _normalize_layout(cls, document: Any, validate: Any) -> Any:
        """Accept top-level workflows, as SOE does. Beside `workflows`, ignore unknown keys."""
        if isinstance(document, Mapping) and "workflows" in document:
            document = {
                key: document[key] for key in cls.model_fields if document.get(key) is not None
            }
        elif isinstance(document, Mapping):
            workflows = {name: nodes for name, nodes in document.items() if name != EXTENSION_KEY}
            document = {"workflows": workflows, EXTENSION_KEY: document.get(EXTENSION_KEY, {})}
        return validate(document)

    def iterate_nodes(self) -> Iterator[tuple[NodePath, Node]]:
        for workflow, nodes in self.workflows.items():
            for name, node in nodes.items():
                yield NodePath(workflow, name), node

    def find_model_nodes(self) -> dict[NodePath, Node]:
        return {
            path: node
            for path, node in self.iterate_nodes()
            if node.get("node_type") in ("llm", "agent")
        }

    def with_node(self, path: NodePath, **changes: Any) -> SoeConfig:
        nodes = self.workflows[path.workflow]
        updated_nodes = nodes | {path.node: nodes[path.node] | changes}
        return self.but(workflows=self.workflows | {path.workflow: updated_nodes})

    @property
    def entry_workflow(self) -> str:
        if self.evoproc.workflow:
            return self.evoproc.workflow
        if len(self.workflows) == 1:
            return next(iter(self.workflows))
        is_compiled = (
            COMPILED_WORKFLOW in self.workflows and _DEFAULT_WORKFLOW not in self.workflows
        )
        return COMPILED_WORKFLOW if is_compiled else _DEFAULT_WORKFLOW

    @property
    def answer_field(self) -> str:
        if self.evoproc.answer_field:
            return self.evoproc.answer_field
        is_compiled = self.entry_workflow == COMPILED_WORKFLOW
        return (
            COMPILED_ANSWER
            if is_compiled and _DEFAULT_ANSWER_FIELD not in self.output_fields
            else _DEFAULT_ANSWER_FIELD
        )

    @property
    def output_fields(self) -> list[str]:
        """The context fields that the nodes write."""
        return [
            str(node["output_field"]) for _, node in self.iterate_nodes() if "output_field" in node
        ]

    @property
    def tool_names(self) -> list[str]:
        names = []
        for _, node in self.iterate_nodes():
            names += [node["tool_name"]] if "tool_name" in node else []
            names += node["tools"] if isinstance(node.get("tools"), list) else []
        return list(dict.fromkeys(map(str, names)))

    @property
    def uses_built_ins(self) -> bool:
        """Whether a node uses SOE's built-in tools, which can modify the context and workflows."""
        return any(name.startswith("soe_") for name in self.tool_names)

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)


def is_soe_config(document: Any) -> bool:
    if not isinstance(document, Mapping) or isinstance(document.get("steps"), list | tuple):
        return False
    workflows = [value for value in document.values() if isinstance(value, Mapping)]
    nodes = [node for workflow in workflows for node in workflow.values()]
    return "workflows" in document or any(
        isinstance(node, Mapping) and "node_type" in node for node in nodes
    )


def get_model_name(node: Node) -> str | None:
    """Return the `model` of `node`, a name from `models`. SOE passes this key to `call_llm`."""
    return str(node["model"]) if node.get("model") else None
