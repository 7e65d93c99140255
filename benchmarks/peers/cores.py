"""Timers and priority queues in heapq and SimPy, with the interface of `rabbitsim.bench.loops`."""

from array import array
from heapq import heappop, heappush, heapreplace
from time import perf_counter_ns

import simpy


class Loop:
    def __init__(self, first, later, stamping):
        self.first = first
        self.later = later
        self.stamping = stamping
        self.stamps_ns = array("q", bytes(8 * len(first) if stamping else 0))
        self.taken = []
        self.heap = []
        self.env = simpy.Environment()
        self.store = simpy.PriorityStore(self.env)

    def steps(self, keys, start=0):
        """Numbered keys. A pass that is timed as a whole pays nothing for the stamps."""
        return enumerate(self._stamped(keys) if self.stamping else keys, start)

    def _stamped(self, keys):
        stamps_ns = self.stamps_ns
        for index, key in enumerate(keys):
            stamps_ns[index] = perf_counter_ns()
            yield key


class HeapLoop(Loop):
    def drain(self):
        heap, take = self.heap, self.taken.append
        for _ in self.steps(self.later):
            take(heappop(heap)[1])


class HeapTimers(HeapLoop):
    def fill(self):
        heap = self.heap
        for number, due_us in self.steps(self.first):
            heappush(heap, (due_us, number))

    def hold(self):
        heap, take = self.heap, self.taken.append
        for number, delay_us in self.steps(self.later, len(self.first)):
            take(heapreplace(heap, (heap[0][0] + delay_us, number))[1])


class HeapPriorities(HeapLoop):
    def fill(self):
        heap = self.heap
        for number, level in self.steps(self.first):
            heappush(heap, (-level, number))

    def hold(self):
        heap, take = self.heap, self.taken.append
        for number, level in self.steps(self.later, len(self.first)):
            take(heapreplace(heap, (-level, number))[1])


class SimPyTimers(Loop):
    def fill(self):
        timeout, fired = self.env.timeout, self._fired
        for number, due_us in self.steps(self.first):
            timeout(due_us, number).callbacks.append(fired)

    def hold(self):
        timeout, step, fired = self.env.timeout, self.env.step, self._fired
        for number, delay_us in self.steps(self.later, len(self.first)):
            step()
            timeout(delay_us, number).callbacks.append(fired)

    def drain(self):
        step = self.env.step
        for _ in self.steps(self.later):
            step()

    def _fired(self, event):
        self.taken.append(event.value)


class SimPyPriorities(Loop):
    """Each put and get is an event, which the environment must then process."""

    def fill(self):
        put, step = self.store.put, self.env.step
        for number, level in self.steps(self.first):
            put((-level, number))
            step()

    def hold(self):
        put, get, step, take = self.store.put, self.store.get, self.env.step, self.taken.append
        for number, level in self.steps(self.later, len(self.first)):
            take(get().value[1])
            step()
            put((-level, number))
            step()

    def drain(self):
        get, step, take = self.store.get, self.env.step, self.taken.append
        for _ in self.steps(self.later):
            take(get().value[1])
            step()


TIMERS = {"heapq": HeapTimers, "simpy": SimPyTimers}
PRIORITIES = {"heapq": HeapPriorities, "simpy": SimPyPriorities}
