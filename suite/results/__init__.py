"""What a run measured: its stored form, and the statistics that are worked out from it."""
