"""The command line: `main` dispatches to `commands`, which share `common`."""
