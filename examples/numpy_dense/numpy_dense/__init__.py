"""Dense networks in NumPy: about the least that an implementation can be."""
