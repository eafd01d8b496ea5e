"""Output formats for results: text, JSON, plots and HTML, and the formats of single commands."""
