# A generic three-step procedure in JSON mode, as a start to improve.
name: extract-plan-answer
steps:
  - stepDescription: Extract the facts that the problem gives.
    inputs: [problem_text]
    output: [{name: facts, type: string}]
  - stepDescription: Write a plan for solving the problem.
    inputs: [problem_text, facts]
    output: [{name: plan, type: string}]
  - stepDescription: Follow the plan and answer the problem.
    inputs: [problem_text, plan]
    output: [final_answer]
