benchmark: gsm8k
model: local:ibm-granite/granite-4.0-350m
seed: 0
budget: {calls: 1200}
search: {max_calls_per_question: 5}
test: {limit: 200}
