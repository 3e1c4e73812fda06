"""The search: edits, reflection, demos, racing, recombination, and the loop that joins them."""
