"""The property `keeps_running`: time divergence, timelocks and Zeno behaviour."""
