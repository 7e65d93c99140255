"""The `rabbitsim` command: one module for each subcommand."""
