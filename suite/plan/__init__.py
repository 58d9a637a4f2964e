"""What was asked for, checked and fitted to this machine. Nothing here starts a worker."""
