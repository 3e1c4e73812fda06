"""Statistics, traces and the report. It reads stored records only, and never calls a model."""
