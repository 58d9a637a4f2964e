"""Results on disk, and their renderings. Needs no framework."""
