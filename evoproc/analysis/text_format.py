"""Procedures, diffs and step traces as text."""

import difflib
import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from evoproc.analysis.step_matching import StepMatch, get_stopping_margin, match_steps
from evoproc.procedure.diagram import list_step_attributes
from evoproc.procedure.model import PROBLEM, Mode, Procedure, Step
from evoproc.procedure.retrieval.demo_pool import BY_REFERENCE
from evoproc.procedure.schemas import as_text

_ACTIONS = {
    Mode.JSON: "The model reads {inputs} and replies in JSON",
    Mode.PROSE: "The model reads {inputs} and replies in prose",
    Mode.PROGRAM: "The model reads {inputs} and writes a program, which is evaluated exactly",
    Mode.PYTHON: "The model reads {inputs} and writes Python, which runs in a sandbox",
    Mode.CHOICE: "The model reads {inputs} and selects one label",
    Mode.NEIGHBORS: "The examples nearest to the question vote, with no model call",
    Mode.CONSTANT: "The constant {step.constant} is taken",
    Mode.FORMULA: "The formula {step.formula} is evaluated",
    Mode.VOTE: "The majority of {inputs} is taken",
    Mode.TOOL: "The tool {step.tool} is called with {inputs}",
    Mode.AGENT: "The model reads {inputs}, may call {tools}, and replies in JSON",
    Mode.WORKFLOW: "A subprocedure is given {inputs}",
    Mode.SOE: "An SOE workflow is given {inputs}",
}
_DETAIL_KEYS = ("when", "identity", "formula", "constant", "tool", "accept", "until")
_DEMO_PREVIEW_CHARS = 48
_DIFF_CONTEXT_LINES = 2
_ONLY_REORDERED = "the same steps, in another order or with other variable names"


def format_procedure(procedure: Procedure, demos: bool = False) -> str:
    """Return `procedure` as indented text, with a line for each demo if `demos` is set."""
    lines = [procedure.name] if procedure.name else []
    lines += _format_header(procedure)
    for index, step in enumerate(procedure.steps):
        lines += _format_step(procedure.format_step_label(index), step, demos)
    return "\n".join(lines)


def _format_header(procedure: Procedure) -> list[str]:
    lines = [f"Task: {procedure.task}"] if procedure.task else []
    return lines + (
        [f"Demo pool: {len(procedure.demo_pool):,} rows"] if procedure.demo_pool else []
    )


def _format_step(label: str, step: Step, demos: bool) -> list[str]:
    flow = f"{', '.join(step.input_names)} -> {', '.join(step.output_names)}"
    details = step.description.splitlines()
    details += [f"{key}: {value}" for key in _DETAIL_KEYS if (value := getattr(step, key))]
    for demo in step.demos if demos else ():
        question = as_text(demo.inputs.get(PROBLEM, demo.inputs))
        details.append(f"demo: {textwrap.shorten(question, _DEMO_PREVIEW_CHARS)}")
    details += _format_nested_steps(step, demos)
    title = f"{label} ({', '.join(list_step_attributes(step))}): {flow}"
    return [title, *(f"    {line}" for line in details)]


def _format_nested_steps(step: Step, demos: bool) -> list[str]:
    """Return lines for the subprocedure of `step`, or for its SOE nodes and identities."""
    if step.workflow:
        return format_procedure(step.workflow, demos).splitlines()
    if not step.soe:
        return []
    lines = [f"identity {name}: {text}" for name, text in step.soe.identities.items()]
    for path, node in step.soe.iterate_nodes():
        attributes = filter(None, (node.get(key) for key in ("node_type", "tool_name", "model")))
        output = f" -> {node['output_field']}" if "output_field" in node else ""
        lines.append(f"{path} ({', '.join(map(str, attributes))}){output}")
        lines += [f"    {line}" for line in str(node.get("prompt", "")).splitlines()]
    return lines


def describe_steps(procedure: Procedure) -> list[dict[str, Any]]:
    """Return each step of `procedure` in plain English, with its full instruction and demos."""
    return [
        {
            "summary": _describe_step(step),
            "instruction": "\n".join(filter(None, (step.identity, step.description)))
            if step.calls_model
            else "\n".join(_format_nested_steps(step, demos=True)) or None,
            "demos": [
                (as_text(demo.inputs.get(PROBLEM, demo.inputs)), demo.reply) for demo in step.demos
            ],
        }
        for step in procedure.steps
    ]


def _describe_step(step: Step) -> str:
    inputs = ", ".join("the question" if name == PROBLEM else name for name in step.input_names)
    action = _ACTIONS[step.mode].format(inputs=inputs, step=step, tools=", ".join(step.tools))
    sentences = [f"{action}, giving {', '.join(step.output_names)}."]
    if step.when and (match := re.fullmatch(r"lead\([\w, ]+\) < (\d+)", step.when)):
        margin = "one vote" if match[1] == "1" else f"{match[1]} votes"
        sentences.insert(0, f"Only if no answer leads by {margin} yet:")
    elif step.when:
        sentences.insert(0, f"Only if {step.when}:")
    if step.repeat:
        until = f", until {step.repeat.until}" if step.repeat.until else ""
        sentences.append(f"It runs up to {step.repeat.times} times{until}.")
    if step.model:
        sentences.append(f"Its model is {step.model}.")
    if step.retrieve:
        sentences.append(f"It retrieves {step.retrieve.count} from the demo pool, by similarity.")
    if step.retrieve and step.retrieve.restrict_labels:
        sentences.append("Its answer must be the label of one of them.")
    if step.permutations > 1:
        sentences.append(f"It averages over up to {step.permutations} orders of the options.")
    if step.retries:
        sentences.append(
            f"A failed program is retried with its traceback, up to {step.retries} times."
        )
    if step.samples > 1:
        sentences.append(f"It takes the majority of {step.samples} samples.")
    if step.inputs_first:
        sentences.append("Its instruction comes after what it reads.")
    if step.recompute:
        sentences.append("Its arithmetic is recomputed exactly.")
    if step.accept:
        condition = step.accept.replace("answer % 1 == 0", "it is whole")
        condition = condition.replace("answer >= 0", "it is not negative")
        sentences.append(f"Its answer counts only if {condition}.")
    return " ".join(sentences)


def summarize_procedure(procedure: Procedure) -> str:
    """Return a phrase for `procedure`, such as "a vote of 5 voters" or "one step (program)"."""
    steps = procedure.steps
    if procedure.soe_config:
        return "an SOE workflow" + " with demos" * bool(procedure.demos)
    votes = [step for step in steps if step.mode is Mode.VOTE and len(step.inputs) > 1]
    if votes:
        models = [name for name in procedure.models if name]
        model_suffix = f" on {', '.join(models)}" if models else ""
        judge_suffix = " with a judge" * (len(votes) > 1)
        return f"a vote of {len(votes[0].inputs)} voters{model_suffix}{judge_suffix}"
    if len(steps) == 1:
        return f"one step ({', '.join(list_step_attributes(steps[0]))})"
    return f"{len(steps)} steps ({', '.join(step.mode for step in steps)})"


def format_diff(old: Procedure, new: Procedure) -> str:
    """Return the lines removed from `old` (-) and added in `new` (+), step by step.

    Steps are matched by content and data flow, and those that did not change are only counted.
    """
    lines = _diff_lines(_format_settings(old), _format_settings(new))
    if old.demo_pool != new.demo_pool and not any("Demo pool" in line for line in lines):
        lines.append("+Demo pool: other rows")
    unchanged_count = 0
    for match in match_steps(old, new):
        if match.new_index is None or match.old_index is None:
            sign, procedure = ("-", old) if match.new_index is None else ("+", new)
            index = match.old_index or match.new_index or 0
            label, step = procedure.format_step_label(index), procedure.steps[index]
            lines += [sign + line for line in _format_step(label, step, demos=True)]
        elif match.changed_keys:
            lines += _diff_step(
                match, new.format_step_label(match.new_index), new.steps[match.new_index]
            )
        else:
            unchanged_count += 1
    if not lines:
        return "no difference" if old.hash == new.hash else _ONLY_REORDERED
    if unchanged_count:
        lines.append(f" ({unchanged_count} unchanged step{'s' * (unchanged_count > 1)})")
    return "\n".join(lines)


def _format_settings(procedure: Procedure) -> list[str]:
    margin = get_stopping_margin(procedure)
    return _format_header(procedure) + ([f"Stops at a vote margin of {margin}"] if margin else [])


def _diff_step(match: StepMatch, label: str, new_step: Step) -> list[str]:
    assert match.old_step, "a changed step is in both procedures"
    old_values = {key: getattr(match.old_step, key) for key in match.changed_keys}
    steps = (new_step.model_copy(update=old_values), new_step)
    old_lines, new_lines = (_format_step(label, step, demos=True) for step in steps)
    title = f" {new_lines[0]}"
    if old_lines == new_lines:  # the change is in a detail that `_format_step` omits
        old_lines, new_lines = (
            step.model_dump_json(
                indent=1, include=set(old_values), exclude_defaults=True, context=BY_REFERENCE
            ).splitlines()
            for step in steps
        )
    lines = _diff_lines(old_lines, new_lines)
    return lines if lines and lines[0][1:].startswith(label) else [title, *lines]


def _diff_lines(old: Sequence[str], new: Sequence[str]) -> list[str]:
    _, _, _, *lines = [*difflib.unified_diff(old, new, n=_DIFF_CONTEXT_LINES)] or [""] * 3
    return ["..." if line.startswith("@@") else line for line in lines]


def list_changes(old: Procedure, new: Procedure) -> list[str]:
    """Return a phrase for each step that was changed, added or removed between `old` and `new`."""
    changes = []
    for match in match_steps(old, new):
        if match.new_index is None:
            changes.append(f"former {old.format_step_label(match.old_index or 0)}: removed")
            continue
        label = new.format_step_label(match.new_index)
        if match.old_step is None:
            changes.append(f"{label}: added")
        elif match.changed_keys:
            old_step, new_step = match.old_step, new.steps[match.new_index]
            phrases = {
                "description": "new instruction",
                "mode": f"mode {old_step.mode} -> {new_step.mode}",
                "demos": f"demos {len(old_step.demos)} -> {len(new_step.demos)}"
                if len(old_step.demos) != len(new_step.demos)
                else "other demos",
            }
            changes.append(
                f"{label}: {', '.join(phrases.get(key, key) for key in match.changed_keys)}"
            )
    return changes


def format_step_trace(trace: Mapping[str, Any]) -> str:
    """Return one step's `trace` as text. A call that has a `request` also shows its prompt."""
    if trace.get("skipped"):
        return f"{trace['label']}: skipped"
    parts = [(f"input {name}", as_text(value)) for name, value in trace["inputs"].items()]
    for call in trace["calls"]:
        parts += [
            (f"prompt ({role})", content)
            for role, content in call.get("request", {}).get("messages", ())
        ]
        parts.append(("reply", call["text"]))
    parts += [(f"output {name}", as_text(value)) for name, value in trace["outputs"].items()]
    parts += [("error", trace["error"])] if trace.get("error") else []
    lines = (f"  {title}: " + text.replace("\n", "\n      ") for title, text in parts)
    return "\n".join([trace["label"], *lines])
