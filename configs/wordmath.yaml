benchmark: wordmath
model: local:HuggingFaceTB/SmolLM2-1.7B-Instruct
seed: 0
budget: {tokens: 200000}
search: {max_calls_per_question: 4}
test: {limit: 48}
