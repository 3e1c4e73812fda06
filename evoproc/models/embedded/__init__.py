"""The engine that runs a model inside this process."""
