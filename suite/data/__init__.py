"""The one dataset preparation: reading, scaling and the order of each epoch."""
