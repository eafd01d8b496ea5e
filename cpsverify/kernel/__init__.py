"""The trusted kernel: replays counterexamples and checks proof certificates."""
