"""`python -m rabbitsim` is the `rabbitsim` command."""

import sys

from rabbitsim.cli.main import command

if __name__ == "__main__":
    sys.exit(command())
