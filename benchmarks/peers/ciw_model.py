"""The orders of `baselines` in Ciw: a node with endless servers for the delay, then the workers."""

import math

import ciw
import numpy as np


def model(work):
    published, delay, priority, service = work.rows()
    started = [0] * len(published)
    levels = sorted(set(priority), reverse=True)
    members = {str(level): np.flatnonzero(work.priority == level) for level in levels}
    arriving = {name: iter(numbers.tolist()) for name, numbers in members.items()}

    class Delay(ciw.dists.Distribution):
        def sample(self, t=None, ind=None):
            ind.order = next(arriving[ind.customer_class])
            return delay[ind.order]

    class Service(ciw.dists.Distribution):
        def sample(self, t=None, ind=None):
            started[ind.order] = round(t)
            return service[ind.order]

    class Arrivals(ciw.dists.Distribution):
        def __init__(self, numbers):
            self.gaps = iter(np.diff(work.published_us[numbers], prepend=0).tolist())

        def sample(self, t=None, ind=None):
            return next(self.gaps, math.inf)

    network = ciw.create_network(
        arrival_distributions={name: [Arrivals(numbers), None] for name, numbers in members.items()},
        service_distributions={name: [Delay(), Service()] for name in members},
        routing={name: [[0.0, 1.0], [0.0, 0.0]] for name in members},
        priority_classes={name: rank for rank, name in enumerate(members)},
        number_of_servers=[math.inf, work.workers],
    )
    ciw.seed(1)
    ciw.Simulation(network).simulate_until_max_customers(len(published))
    return np.array(started)
