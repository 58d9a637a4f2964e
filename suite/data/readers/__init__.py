"""One reader for each kind of source. Each returns `Raw` and decides nothing about training."""
