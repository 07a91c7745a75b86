"""`python -m tokendraw`, which is also how torchrun starts it."""

import sys

from tokendraw.cli import main

if __name__ == "__main__":
    sys.exit(main())
