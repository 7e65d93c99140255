"""`python -m rabbitsim` is the `rabbitsim` command."""

import sys

from rabbitsim.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
