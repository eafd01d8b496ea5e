"""Search for parametric proofs. The kernel checks what it proposes."""
