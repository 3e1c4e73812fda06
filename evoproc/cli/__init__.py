"""Arguments and output. Each command is one call into the library."""
