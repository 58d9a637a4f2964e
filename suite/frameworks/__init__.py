"""What implementations on one framework share, the binding of users' models included."""
