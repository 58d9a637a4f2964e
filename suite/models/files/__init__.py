"""Model files, which describe a network in TOML."""
