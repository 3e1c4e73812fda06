"""An SOE config that is checked once, and then run on many questions from many threads."""

import copy
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from soe.builtin_tools import BUILTIN_TOOLS
from soe.lib.inheritance import extract_and_save_config_sections
from soe.local_backends import create_in_memory_backends
from soe.local_backends.in_memory.workflow import InMemoryWorkflowBackend
from soe.types import WorkflowValidationError
from soe.validation import validate_config

from evoproc.common.errors import ProcedureError
from evoproc.procedure.model import Mode
from evoproc.procedure.soe_format.config import EXTENSION_KEY, SoeConfig
from evoproc.procedure.soe_format.templates import find_variables
from evoproc.workflow.compiler import INTERNAL_TOOLS, Config, build_config, index_plans
from evoproc.workflow.nodes.soe_compat import sandbox_templates
from evoproc.workflow.plan import StepPlan

SOURCE_EXECUTION_ID = "prepared"  # executions inherit their config from it, with no validation


class _SharedWorkflowBackend(InMemoryWorkflowBackend):  # type: ignore[misc]
    """Returns immutable workflows by reference. SOE's backend copies them for every signal."""

    def __init__(self, workflows: Config) -> None:
        super().__init__()
        self._workflows = workflows

    def save_workflows_registry(self, id: str, workflows: Config) -> None:
        """Ignore `workflows`, which equal the shared ones."""

    def get_workflows_registry(self, id: str) -> Config:
        return self._workflows


class PreparedConfig:
    """`config`, with all that the runtime derives from it.

    `plans` are those that `config` was just compiled from. Their nodes cannot have been edited, so
    the runtime calls their handlers directly. Without `plans`, SOE validates `config`.
    """

    def __init__(self, config: SoeConfig, plans: Sequence[StepPlan] = ()) -> None:
        self.config = config
        self.entry_workflow = config.entry_workflow
        self.answer_field = config.answer_field
        self.tool_names = config.tool_names
        self.is_mutable = config.uses_built_ins
        self.model_fields = _find_model_fields(config)
        self.direct_plans = index_plans(plans)
        # The prompts and cache keys of such a procedure depend on the order of SOE's tool nodes.
        self.sorts_tool_inputs = any(
            plan.step.repeat or plan.step.mode in (Mode.AGENT, Mode.WORKFLOW) for plan in plans
        )
        # SOE writes each node's name into it.
        self._workflows: Config = config.workflows if plans else copy.deepcopy(config.workflows)
        self.trusted_texts = frozenset(_iterate_strings(self._workflows))
        self.trusted_plans = [
            node[EXTENSION_KEY] for _, node in config.iterate_nodes() if EXTENSION_KEY in node
        ]
        if not plans:
            self._validate_config()

    @classmethod
    def from_plans(cls, plans: Sequence[StepPlan]) -> PreparedConfig:
        return cls(SoeConfig.model_construct(**build_config(plans)), plans)

    def find_missing_tools(self, registered: Collection[str]) -> list[str]:
        """Return the tools that the config names, and that are not `registered` or built in."""
        available = {*registered, *BUILTIN_TOOLS, *INTERNAL_TOOLS}
        return [name for name in self.tool_names if name not in available]

    def create_backends(self) -> Any:
        """Return backends for one question, with the config under `SOURCE_EXECUTION_ID`."""
        backends, sections = create_in_memory_backends(), self._get_sections()
        if self.is_mutable:
            sections = copy.deepcopy(sections)
        else:
            backends.workflow = _SharedWorkflowBackend(self._workflows)
        workflows = extract_and_save_config_sections(sections, SOURCE_EXECUTION_ID, backends)
        backends.workflow.save_workflows_registry(SOURCE_EXECUTION_ID, workflows)
        return backends

    def _validate_config(self) -> None:
        try:
            with sandbox_templates(self.trusted_texts):
                validate_config(self._get_sections())
        except (WorkflowValidationError, AttributeError, TypeError) as error:
            raise ProcedureError(f"SOE refuses the config: {error}") from None

    def _get_sections(self) -> Config:
        return {
            "workflows": self._workflows,
            "context_schema": self.config.context_schema,
            "identities": self.config.identities,
        }


def _iterate_strings(document: Any) -> Iterator[str]:
    """Yield the strings in `document`, except in plans, which hold unescaped model output."""
    if isinstance(document, str):
        yield document
    elif isinstance(document, Mapping):
        for key, value in document.items():
            if key != EXTENSION_KEY:
                yield from _iterate_strings(value)
    elif isinstance(document, list):
        for value in document:
            yield from _iterate_strings(value)


def _find_model_fields(config: SoeConfig) -> frozenset[str]:
    """Return the context fields of `config` that may hold a model's unvalidated output."""
    fields = {node.get("output_field") for node in config.find_model_nodes().values()}
    fields |= {node.get("child_input_field") for _, node in config.iterate_nodes()}
    if config.uses_built_ins:  # they can write any field
        texts = _iterate_strings(config.workflows)
        fields |= {name for text in texts for name in find_variables(text).fields}
    return frozenset(filter(None, fields))


def prepare_config(config: SoeConfig) -> PreparedConfig:
    """Return the cached `PreparedConfig` of `config`. Raises `ProcedureError` if it is invalid."""
    return _prepare_serialized_config(config.model_dump_json())


@lru_cache(maxsize=256)
def _prepare_serialized_config(document: str) -> PreparedConfig:
    return PreparedConfig(SoeConfig.model_validate(json.loads(document)))
