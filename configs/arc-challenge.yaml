benchmark: arc-challenge
model: local:ibm-granite/granite-4.0-350m
seed: 0
budget: {calls: 1200}
test: {limit: 400}
