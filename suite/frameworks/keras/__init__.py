"""What the three Keras implementations share. It is the same code on every backend."""
