"""The import paths of the runner's specification. Everything here is evoproc's."""
