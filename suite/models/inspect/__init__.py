"""Examines the models that users build in their own code. Runs in workers only."""
