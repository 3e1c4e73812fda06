"""Edits to a user's SOE config. They keep its wiring, and the code of its templates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from evoproc.evaluation.rollouts import Rollout, StepRecord
from evoproc.procedure.model import Procedure
from evoproc.procedure.soe_format import templates
from evoproc.procedure.soe_format.config import NodeDemo, NodePath, SoeConfig, get_model_name
from evoproc.search.operators.context import Edit, EditContext, RejectedProposal, replace_step
from evoproc.search.operators.reflection import ProcedureView, has_failure, propose_instruction

_NOT_RUN = StepRecord({}, {}, (), None)


def _edits_soe_config(change: Callable[[SoeConfig, EditContext], SoeConfig | None]) -> Edit:
    def edit(procedure: Procedure, context: EditContext) -> Procedure | None:
        steps = [(index, step) for index, step in enumerate(procedure.steps) if not step.frozen]
        configs = [(i, step.soe) for i, step in steps if step.soe and step.soe.find_model_nodes()]
        if not configs:
            return None
        index, config = context.rng.choice(configs)
        changed = change(config, context)
        return (
            replace_step(procedure, index, procedure.steps[index].but(soe=changed))
            if changed
            else None
        )

    return edit


@dataclass(frozen=True)
class _EditableText:
    """A text that may be rewritten: the instruction in a node's prompt, or its identity."""

    config: SoeConfig
    location: NodePath
    identity: str | None = None

    @property
    def text(self) -> str:
        if self.identity:
            return self.config.identities[self.identity]
        return templates.extract_instruction(_get_base_template(self.config, self.location))

    def with_text(self, text: str) -> SoeConfig | None:
        config = self.config
        if self.identity:  # SOE never renders an identity
            return config.but(identities=config.identities | {self.identity: text})
        template = templates.replace_instruction(_get_base_template(config, self.location), text)
        if template is None:
            return None
        return _with_prompt(
            config, self.location, template, _list_node_demos(config, self.location)
        )


def _list_editable_texts(config: SoeConfig) -> list[_EditableText]:
    nodes = config.find_model_nodes()
    location_by_identity = {
        node.get("identity"): location for location, node in reversed(nodes.items())
    }
    identities = [
        _EditableText(config, location_by_identity[name], name)
        for name in config.identities
        if name in location_by_identity
    ]
    return [*(_EditableText(config, location) for location in nodes), *identities]


def rewrite_instruction(procedure: Procedure, context: EditContext) -> Procedure | None:
    """The proposer reads failures, and rewrites one node's instruction or one identity."""

    def rewrite_text(config: SoeConfig, context: EditContext) -> SoeConfig:
        texts = _list_editable_texts(config)

        def get_records(rollout: Rollout) -> list[StepRecord]:
            records = rollout.nodes
            return [
                _NOT_RUN if editable.identity else records.get(str(editable.location), _NOT_RUN)
                for editable in texts
            ]

        view = ProcedureView(_list_instructions, get_records, range(len(texts)))
        index, instruction = propose_instruction(Procedure.from_soe_config(config), view, context)
        if not (changed := texts[index].with_text(instruction)):
            raise RejectedProposal("changed a template's code")
        return changed

    return _edits_soe_config(rewrite_text)(procedure, context) if has_failure(context) else None


def _list_instructions(procedure: Procedure) -> list[str]:
    return [
        editable.text
        for step in procedure.steps
        if step.soe
        for editable in _list_editable_texts(step.soe)
    ]


@_edits_soe_config
def change_model(config: SoeConfig, context: EditContext) -> SoeConfig | None:
    location, node = context.rng.choice(list(config.find_model_nodes().items()))
    others = [name for name in context.models if name != get_model_name(node)]
    return config.with_node(location, model=context.rng.choice(others))


@_edits_soe_config
def bootstrap_demos(config: SoeConfig, context: EditContext) -> SoeConfig | None:
    """What a node was asked and replied on questions that the workflow got right."""
    location = context.rng.choice(list(config.find_model_nodes()))
    count = context.rng.choice((1, 2, 3))
    successes = [rollout for rollout in context.rollouts if rollout.correct]
    old_prefix = _format_demos(_list_node_demos(config, location)).strip()
    demos = []
    for rollout in context.rng.sample(successes, min(2 * count, len(successes))):
        record = rollout.nodes.get(str(location), _NOT_RUN)
        if record.replies and not record.error and "prompt" in record.inputs:
            demo = NodeDemo(
                node=str(location),
                source=rollout.example.id,
                question=rollout.example.question,
                prompt=record.inputs["prompt"].removeprefix(old_prefix).strip(),
                reply="\n".join(reply.strip() for reply in record.replies),
            )
            demos.append(demo)
    return (
        _with_prompt(config, location, _get_base_template(config, location), demos[:count])
        if demos
        else None
    )


def _list_node_demos(config: SoeConfig, location: NodePath) -> list[NodeDemo]:
    return [demo for demo in config.evoproc.demos if demo.node == str(location)]


def _format_demos(demos: Sequence[NodeDemo]) -> str:
    shown = "".join(f"Example:\n{demo.prompt}\nReply: {demo.reply}\n\n" for demo in demos)
    return f"{shown}Your task:\n" if demos else ""


def _get_base_template(config: SoeConfig, location: NodePath) -> str:
    """A node's prompt without the demos at its head."""
    prompt = str(config.workflows[location.workflow][location.node]["prompt"])
    return prompt.removeprefix(
        templates.escape_template_text(_format_demos(_list_node_demos(config, location)))
    )


def _with_prompt(
    config: SoeConfig, location: NodePath, template: str, demos: Sequence[NodeDemo]
) -> SoeConfig:
    """The demos stand in the prompt, so that any `call_llm` shows them to the model."""
    others = [demo for demo in config.evoproc.demos if demo.node != str(location)]
    changed = config.with_node(
        location, prompt=templates.escape_template_text(_format_demos(demos)) + template
    )
    return changed.but(evoproc=config.evoproc.but(demos=[*others, *demos]))
