"""The semantics of networks and transition systems: encodings, images, slicing and components."""
