"""Checks that an SOE config can answer a question, in addition to SOE's validation."""

from collections.abc import Iterator

from evoproc.common.files import format_suggestion
from evoproc.procedure.soe_format.config import Node, SoeConfig
from evoproc.procedure.soe_format.templates import find_variables

_FIELD_KEYS = ("context_parameter_field", "fan_out_field")  # their values name context fields


def find_soe_issues(config: SoeConfig) -> Iterator[tuple[str, str, str]]:
    """Yield the code, description and suggested fix of each issue in `config`."""
    entry, signal = config.entry_workflow, config.evoproc.signal
    if entry not in config.workflows:
        fix = f"name one with --workflow ({format_suggestion(entry, config.workflows)})"
        yield "no-workflow", f"there is no workflow {entry!r}", fix
        return
    triggers = [node.get("event_triggers") for node in config.workflows[entry].values()]
    if not any(isinstance(signals, list) and signal in signals for signals in triggers):
        yield "no-start", f"no node of {entry!r} is triggered by {signal!r}", "give --signal"
    yield from _find_unknown_variables(config)
    if config.uses_built_ins:  # they can add nodes and workflows at run time
        return
    if config.answer_field not in config.output_fields:
        fix = (
            f"give --answer-field ({format_suggestion(config.answer_field, config.output_fields)})"
        )
        yield "final-output", f"no node writes {config.answer_field!r}", fix
    for path, node in config.iterate_nodes():
        child_workflow = node.get("child_workflow_name")
        if isinstance(child_workflow, str) and child_workflow not in config.workflows:
            problem = f"{path} starts {child_workflow!r}, which is not a workflow"
            yield "no-workflow", problem, format_suggestion(child_workflow, config.workflows)


def _find_unknown_variables(config: SoeConfig) -> Iterator[tuple[str, str, str]]:
    """Yield an issue for each variable or context field that is read and can never be set."""
    reachable = _find_reachable_workflows(config)
    nodes = [(path, node) for path, node in config.iterate_nodes() if path.workflow in reachable]
    known_fields = [config.evoproc.question_field, *config.output_fields]
    known_fields += [
        str(node["child_input_field"]) for _, node in nodes if "child_input_field" in node
    ]
    for path, node in nodes:
        known_names = {"context", "result"} if node.get("node_type") == "tool" else {"context"}
        fields = {node.get(key) for key in _FIELD_KEYS if isinstance(node.get(key), str)}
        for variables in map(find_variables, _list_templates(node)):
            fields |= variables.fields - variables.optional
            for name in sorted(variables.names - variables.optional - known_names):
                fix = f"read a field as `context.NAME` ({format_suggestion(name, known_fields)})"
                yield "unknown-variable", f"{path} reads the undefined variable {name!r}", fix
        for field in sorted(map(str, fields - set(known_fields))):
            if not (config.uses_built_ins or field.startswith("__")):  # `__operational__` is SOE's
                problem = f"{path} reads `context.{field}`, which no node writes"
                fix = (
                    "give --question-field if it is the question, or add `| default(...)` if it is"
                    f" optional ({format_suggestion(field, known_fields)})"
                )
                yield "unknown-variable", problem, fix


def _find_reachable_workflows(config: SoeConfig) -> list[str]:
    names = [config.entry_workflow]
    for name in names:
        for node in config.workflows[name].values():
            child_workflow = node.get("child_workflow_name")
            if (
                isinstance(child_workflow, str)
                and child_workflow in config.workflows
                and child_workflow not in names
            ):
                names.append(child_workflow)
    return names


def _list_templates(node: Node) -> Iterator[str]:
    """Yield the texts of `node` that SOE renders."""
    if isinstance(node.get("prompt"), str):
        yield node["prompt"]
    emissions = node.get("event_emissions")
    values = [node.get("parameters")]
    if isinstance(emissions, list):
        values += [entry.get("condition") for entry in emissions if isinstance(entry, dict)]
    for value in values:
        if isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value
        elif isinstance(value, str) and "{{" in value:
            yield value
