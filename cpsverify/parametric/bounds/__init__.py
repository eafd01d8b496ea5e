"""The interval of one parameter in which the stored proofs give a go, the other parameters being fixed."""
