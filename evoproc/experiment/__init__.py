"""Config -> objects -> run directory. The only package that wires the others together."""
