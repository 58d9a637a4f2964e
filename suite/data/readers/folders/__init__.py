"""Folders of images, and the ways in which they say what each image shows."""
