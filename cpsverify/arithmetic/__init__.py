"""Exact arithmetic: polynomials, real enclosures, the simplex method and convex polyhedra."""
