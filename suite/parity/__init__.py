"""The proof that contenders do the same work: the reference, the checks and users' ports."""
