"""Code for a framework that several implementations share."""
