"""Running an operator on a parent, and validating what it returns."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from random import Random

from evoproc.common.seeds import derive_seed
from evoproc.evaluation.rollouts import Rollout
from evoproc.models.base import Completion, Model, Request
from evoproc.procedure.model import SAMPLING_TEMPERATURE, Procedure
from evoproc.procedure.retrieval.demo_pool import DemoPool
from evoproc.procedure.schemas import Schema
from evoproc.search.candidate import Candidate
from evoproc.search.candidate_evaluator import CandidateEvaluator
from evoproc.search.operators.context import EditContext, PastEdit, RejectedProposal
from evoproc.search.operators.registry import OPERATORS
from evoproc.search.pruner import Trial, Verdict
from evoproc.search.settings import SearchSettings
from evoproc.tasks.benchmark import Example

_DUPLICATE = "duplicate"
_MAX_DRAWS = 4  # of an operator that makes no call, until it gives a procedure that is new


@dataclass
class Proposal:
    """A request for a child. `OffspringGenerator.run_operators` fills in the last three fields."""

    operators: Sequence[str]  # applied in turn
    parents: tuple[Candidate, ...]  # the second, if any, is the mate
    sample: Sequence[Rollout]  # of the first parent
    rng: Random
    procedure: Procedure | None = None
    rejection: str | None = None
    prompts: list[str] = field(default_factory=list)  # sent to the proposer


@dataclass
class OffspringGenerator:
    evaluator: CandidateEvaluator
    proposer: Model
    settings: SearchSettings
    demo_pool: Sequence[Example]
    retrieval_pool: DemoPool | None
    weights: Mapping[str, float]  # of the operators in use
    models: Sequence[str | None]
    tools: Sequence[str]
    rejection_counts: Counter[str] = field(default_factory=Counter)  # by reason
    # Both by the root of the lineage.
    _history: dict[Candidate, list[PastEdit]] = field(default_factory=lambda: defaultdict(list))
    _exposed_ids: dict[Candidate, set[str]] = field(default_factory=lambda: defaultdict(set))

    def run_operators(self, proposal: Proposal) -> None:
        """Set `proposal.procedure` or `.rejection`. It may run beside other proposals."""
        try:
            for _ in range(_MAX_DRAWS):
                proposal.procedure = self._edit_parent(proposal)
                is_new = proposal.procedure and not self.evaluator.find_candidate(
                    proposal.procedure
                )
                if is_new or proposal.prompts:
                    return
        except RejectedProposal as rejection:
            proposal.rejection = str(rejection)

    def _edit_parent(self, proposal: Proposal) -> Procedure | None:
        def ask(
            prompt: str, schema: Schema | None, examples: Sequence[tuple[str, str]] = ()
        ) -> Completion:
            proposal.prompts.append(prompt)
            turns = [
                turn for pair in examples for turn in zip(("user", "assistant"), pair, strict=True)
            ]
            seed = derive_seed(proposal.rng.random())
            request = Request((*turns, ("user", prompt)), schema, SAMPLING_TEMPERATURE, seed)
            return self.proposer.complete(request)

        benchmark, parent = self.evaluator.evaluator.benchmark, proposal.parents[0]
        labels = f"The labels are: {', '.join(benchmark.labels)}." if benchmark.labels else None
        procedure = parent.procedure
        for name in proposal.operators:
            context = EditContext(
                rng=proposal.rng,
                answer_schema=benchmark.get_answer_schema(),
                rollouts=proposal.sample if procedure is parent.procedure else [],
                demo_pool=self.demo_pool,
                mate=proposal.parents[-1].procedure,
                ask=ask,
                task=" ".join(filter(None, (benchmark.task, labels))) or None,
                models=self.models,
                tools=self.tools,
                history=self._history.get(parent.lineage[0], ()),
                retrieval_pool=self.retrieval_pool,
                reflection=self.settings.reflection,
            )
            procedure = OPERATORS[name].edit(procedure, context) or procedure
        return None if procedure is parent.procedure else procedure

    def add_child(self, proposal: Proposal, label: str | None = None) -> Candidate | None:
        """Return the proposal's candidate, or count why it has none. `label` is its operator."""
        parent = proposal.parents[0]
        # A later proposal may copy from this one, so what it read is exposed to the whole lineage.
        exposed_ids = self._exposed_ids[parent.lineage[0]]
        exposed_ids.update(
            rollout.example.id
            for rollout in proposal.sample
            if any(rollout.example.question in prompt for prompt in proposal.prompts)
        )
        child = self._validate_proposal(proposal, label or "+".join(proposal.operators))
        if isinstance(child, Candidate):
            child.is_written = bool(proposal.prompts)
            child.exposed_ids = frozenset(exposed_ids) if child.is_written else parent.exposed_ids
            return child
        if child and (proposal.prompts or child != _DUPLICATE):
            self.rejection_counts[child] += 1
        return None

    def _validate_proposal(self, proposal: Proposal, operator: str) -> Candidate | str | None:
        """Return its candidate or the reason to reject it, or None if the edit did not apply."""
        parent, procedure = proposal.parents[0], proposal.procedure
        if not procedure:
            return proposal.rejection
        if violation := find_violation(parent.procedure, procedure, self.settings.structure):
            return violation
        if known := self.evaluator.find_candidate(procedure):
            # A text that the proposer writes again gets another trial, since the first was short.
            is_rematch = proposal.prompts and known.is_written and known is not parent
            return known if is_rematch and known.lineage[0] is parent.lineage[0] else _DUPLICATE
        uses_mate = any(OPERATORS[name].is_crossover for name in proposal.operators)
        parents = proposal.parents[: 1 + uses_mate]
        return self.evaluator.add_candidate(procedure, operator, parents) or "cannot run"

    def record_verdict(self, trial: Trial, verdict: Verdict) -> None:
        """Keep the outcome of a child's trial for later proposals in its lineage to read."""
        edit = PastEdit(trial.parent.procedure, trial.child.procedure, verdict)
        self._history[trial.child.lineage[0]].append(edit)
        if verdict is not Verdict.ACCEPTED:
            self.rejection_counts[verdict.value] += 1


def find_violation(parent: Procedure, child: Procedure, structure: str) -> str | None:
    """Return why `child` breaks a frozen step of `parent`, or a `structure` that is fixed."""

    def list_frozen(procedure: Procedure) -> list[object]:
        return [step.but(id=None) for step in procedure.list_all_steps() if step.frozen]

    def list_data_flow(procedure: Procedure) -> list[object]:
        return [(step.input_names, step.output_names, step.when) for step in procedure.steps]

    if list_frozen(child) != list_frozen(parent):
        return "changed a frozen step"
    if structure == "fixed" and list_data_flow(child) != list_data_flow(parent):
        return "changed the structure"
    return None
