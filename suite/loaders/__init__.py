"""The user's own loader: opening it, recording an epoch of it, and feeding it to a trainer."""
