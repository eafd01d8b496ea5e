"""CTL, LTL and fairness, independent of the representation of state sets."""
