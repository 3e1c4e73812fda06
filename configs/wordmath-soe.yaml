benchmark: wordmath
start: ../examples/plan_and_solve.yaml
budget: {calls: 240}
test: {limit: 40, baselines: [cot]}
