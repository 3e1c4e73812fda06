# A hand-written SOE config of two llm nodes.
workflows:
  main:
    Plan:
      node_type: llm
      event_triggers: [START]
      prompt: |
        Write the sums that are needed, with their results.
        {{ context.problem_text }}
      output_field: working
      event_emissions:
        - signal_name: PLANNED
    Solve:
      node_type: llm
      event_triggers: [PLANNED]
      prompt: |
        Give the number that answers the question.
        Question: {{ context.problem_text }}
        Working: {{ context.working }}
      output_field: final_answer
context_schema:
  working: string
  final_answer: number
