"""HTML output: the standalone report and the notebook view."""
