"""`python -m rlshap`."""

import sys

# Python puts the working folder first on the import path. It may be a download that holds modules of its own.
if not sys.flags.safe_path:
    del sys.path[0]

from rlshap.cli import main

main()
