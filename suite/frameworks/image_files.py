"""Decodes a sample's file with Pillow, for the `files` pipelines."""

from PIL import Image, ImageOps


def load_image(path: str, plain: bool, shape: tuple[int, ...]) -> Image.Image:
    """Takes the same steps as the data's preparation, so the result is exactly the raw sample."""
    # Given a path, Pillow maps an uncompressed TIFF, and then rotates it wrongly.
    with open(path, "rb") as file:  # noqa: PTH123 (A Path for each sample would be timed.)
        image: Image.Image = Image.open(file)
        image.load()
        if not plain:
            ImageOps.exif_transpose(image, in_place=True)
            image = image.convert("RGB")
    height, width, channels = shape
    if image.mode != (mode := "L" if channels == 1 else "RGB"):
        image = image.convert(mode)
    if image.size != (width, height):
        image = image.resize((width, height), Image.Resampling.BILINEAR)
    return image
