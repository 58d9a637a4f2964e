"""A run on several machines. Node 0 runs the engine, and the others start workers for it."""
