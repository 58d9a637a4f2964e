"""A script, so that the parent imports no framework: `downloader.py CLASS ROOT`.

torchvision checks each archive's MD5. Standard output carries the cause of a failure.
"""

import contextlib
import os
import socket
import sys


def download(name: str, root: str) -> None:
    import torchvision

    dataset = getattr(torchvision.datasets, name)
    if mirror := os.environ.get("EPOCHBENCH_MIRROR", "").rstrip("/"):
        dataset.mirrors = [f"{mirror}/"]
        dataset.url = f"{mirror}/{getattr(dataset, 'filename', '')}"
    socket.setdefaulttimeout(30)
    dataset(root, download=True)


if __name__ == "__main__":
    try:
        with contextlib.redirect_stdout(sys.stderr):
            download(*sys.argv[1:])
    except (Exception, KeyboardInterrupt) as error:
        print(" ".join(str(error).split()).rstrip(".") or type(error).__name__)
        sys.exit(1)
