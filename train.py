"""``python train.py ...`` is the same as ``mmdgen train ...``."""

import sys

from mmdgen.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
