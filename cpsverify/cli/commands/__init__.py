"""One module per subcommand, imported on dispatch."""
