"""Forward reachability on polyhedra, with extrapolation."""
