"""Demo pools, and the search for the nearest rows."""
