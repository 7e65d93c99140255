"""The same orders through rabbitsim, the heapq loop and the SimPy model: python side_by_side.py [COUNT]"""

import sys

from rabbitsim.cli.main import main

if __name__ == "__main__":
    count = sys.argv[1] if len(sys.argv) > 1 else "1000000"
    subjects = [f"--only=orders/{count}/{subject}" for subject in ("rabbitsim", "heapq", "simpy")]
    sys.exit(main(["bench", "--size", count, *subjects]))
