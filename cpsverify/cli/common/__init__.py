"""Options and helpers that several subcommands share."""
