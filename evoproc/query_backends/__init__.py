"""An import path that the runner's specification names."""
