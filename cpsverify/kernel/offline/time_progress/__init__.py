"""Reduces `keeps_running` to the unreachability of some states, or to progress runs from them."""
