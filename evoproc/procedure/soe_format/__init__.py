"""SOE configs as data. Nothing here imports SOE."""
