"""The private names that epochbench uses, in one file for each framework. JAX has none."""
