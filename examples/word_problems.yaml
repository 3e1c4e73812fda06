# A hand-written SOE config: a router, an agent with a calculator, and a child workflow.
workflows:
  main:
    Route:
      node_type: router
      event_triggers: [START]
      event_emissions:
        - signal_name: HAS_DIGITS
          condition: "{{ context.problem_text | select('in', '0123456789') | list | length > 0 }}"
        - signal_name: SOLVED
          condition: "{{ context.problem_text | select('in', '0123456789') | list | length == 0 }}"
    Calculate:
      node_type: agent
      event_triggers: [HAS_DIGITS]
      prompt: |
        Work out the answer with one use of the calculator.
        {{ context.problem_text }}
      tools: [calculator]
      output_field: working
      event_emissions:
        - signal_name: SOLVED
    Conclude:
      node_type: child
      event_triggers: [SOLVED]
      child_workflow_name: conclude
      child_initial_signals: [START]
      input_fields: [problem_text, working]
      context_updates_to_parent: [final_answer]
  conclude:
    State:
      node_type: llm
      event_triggers: [START]
      prompt: |
        State the number that answers the question.
        Question: {{ context.problem_text }}
        Working: {{ context.working }}
      output_field: final_answer
context_schema:
  final_answer: number
evoproc:
  max_calls: 12
