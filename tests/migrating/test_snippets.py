"""The publisher's new function takes a delay as its language computes one."""

import json
import shutil
import subprocess

import pytest

import rabbitsim
from migrating.plans import PlanText

SOURCE = {
    "rabbit_version": "3.13.7",
    "vhosts": [{"name": "/"}],
    "exchanges": [
        {"vhost": "/", "name": "later", "type": "x-delayed-message", "durable": True}
        | {"arguments": {"x-delayed-type": "fanout"}}
    ],
    "queues": [{"vhost": "/", "name": "work", "durable": True}],
    "bindings": [
        {
            "vhost": "/",
            "source": "later",
            "destination": "work",
            "destination_type": "queue",
            "routing_key": "",
        }
    ],
}
NODE_MAIN = """
const send = async (delay) => {
  const calls = [];
  const channel = new Proxy({}, { get: () => (...words) => calls.push(words) });
  await publishDelayed(channel, "later", "k", "x", undefined, delay);
  return calls;
};
Promise.all([send(1999.5), send(2000), send(undefined).catch((error) => error.name)])
  .then((all) => console.log(JSON.stringify(all)));
"""


@pytest.fixture(scope="module", params=["ladder", "shared-ttl", "queue-per-delay"])
def plan(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plan")
    rabbitsim.migrate(SOURCE, strategy=request.param).save(folder)
    return PlanText(folder)


def test_pika_with_a_float_and_no_properties(plan, rabbitsim_broker):
    snippet = {}
    exec(plan.code("pika"), snippet)
    rabbitsim_broker.load_definitions(plan.folder / "definitions.json")
    for delay_ms in (1999.5, 2000.0):
        snippet["publish_delayed"](rabbitsim_broker.channel(), "later", "k", b"x", None, delay_ms)
    rabbitsim_broker.advance(1.999)
    assert len(rabbitsim_broker.ready("work")) == 0
    rabbitsim_broker.advance(0.002)
    assert len(rabbitsim_broker.ready("work")) == 2


@pytest.mark.skipif(not shutil.which("node"), reason="needs node")
def test_amqplib_with_a_fraction_and_no_options(plan):
    output = subprocess.check_output(["node", "-e", plan.code("amqplib") + NODE_MAIN])
    fraction, whole, missing = json.loads(output)
    assert fraction == whole != [] and missing == "TypeError"
