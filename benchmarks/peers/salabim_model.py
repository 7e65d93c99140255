"""The orders of `baselines` in salabim: a component for each, and a resource for the workers."""

import numpy as np
import salabim


def model(work):
    published, delay, priority, service = work.rows()
    started = [0] * len(published)
    env = salabim.Environment(yieldless=False)
    workers = salabim.Resource(capacity=work.workers, monitor=False)

    class Order(salabim.Component):
        def process(self, n):
            yield self.request((workers, 1, -priority[n]))
            started[n] = round(env.now())
            yield self.hold(service[n])

    class Publisher(salabim.Component):
        def process(self):
            for n, at in enumerate(published):
                yield self.hold(till=at)
                Order(delay=delay[n], n=n)

    Publisher()
    env.run()
    return np.array(started)
