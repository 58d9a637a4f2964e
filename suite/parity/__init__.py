"""Parity, the check that contenders do the same work: each is compared with a reference."""
