"""PNG and SVG plots, drawn with matplotlib."""
