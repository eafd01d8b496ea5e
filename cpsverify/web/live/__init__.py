"""The decisions of plants, from a broker or a log, and their timelines."""
