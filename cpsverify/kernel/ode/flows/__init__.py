"""Validated flowpipes: enclosures of all solutions of one differential inclusion, step by step."""
