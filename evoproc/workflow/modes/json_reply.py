"""`mode: json`: the model decodes under the step's schema."""

from evoproc.models.base import Request
from evoproc.workflow.modes.context import StepContext
from evoproc.workflow.plan import Values


def ask_json(context: StepContext) -> Values:
    context = context.restrict_labels()
    schema = context.plan.reply_schema

    def request_outputs(request: Request) -> Values:
        reply = context.request_json(request)
        outputs = context.validate_reply(reply)
        schema_order = [name for name in schema["properties"] if name in reply]
        reply_order = [name for name in reply if name in schema_order]
        context.trace.reordered |= reply_order != schema_order
        return outputs

    return context.vote_on_samples(request_outputs, context.build_requests(schema))
