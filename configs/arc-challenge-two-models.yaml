# Two local models, priced by their size: 10 cents a million tokens for each billion parameters.
benchmark: arc-challenge
models:
  small: {model: "local:ibm-granite/granite-4.0-350m", price: {input: 0.035, output: 0.035}}
  large: {model: "local:HuggingFaceTB/SmolLM2-1.7B-Instruct", price: {input: 0.17, output: 0.17}}
start: [direct]
budget: {calls: 600, dollars: 0.13}  # the dollars must cover the estimate of the test too
search: {max_dollars_per_question: 0.000022}  # about one short call of the large model
test: {split: dev, limit: 200, baselines: [], front: true}
