# A procedure for each of the first 100 test questions, then the same problems with new numbers.
benchmark: gsm8k
model: local:HuggingFaceTB/SmolLM2-1.7B-Instruct
search: {strategy: per-problem, population: 6}
test: {limit: 100, variants: 1, baselines: [cot, self-consistency]}
