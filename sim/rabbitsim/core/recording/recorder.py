"""A cluster's three records."""

from __future__ import annotations

from typing import Final, final

from rabbitsim.core.recording.history import History
from rabbitsim.core.recording.journal import Journal
from rabbitsim.core.recording.ledger import Ledger
from rabbitsim.core.time.clock import Clock


@final
class Recorder:
    def __init__(self, clock: Clock) -> None:
        ledger = Ledger()
        self.clock: Final = clock
        self.ledger: Final = ledger
        self.journal: Final = Journal(clock, ledger.vhosts.names)
        self.history: Final = History(clock)
        clock.observer = self.history
