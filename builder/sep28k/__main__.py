"""The entry point of `python -m sep28k`."""

import sys

from sep28k.cli import main

sys.exit(main())
