"""Draws the README's picture: `python docs/images/draw.py`."""

from pathlib import Path

import rabbitsim

comparison = rabbitsim.compare("order-reminders", overrides={"expect": ["lateness.p99 < 2s"]})
ax = comparison.plot()
ax.set_title("A million reminders under each delay strategy", loc="left", fontweight="bold", pad=22)
ax.figure.savefig(Path(__file__).with_name("strategies.png"), dpi=120)
