"""Scenarios and readers that the visual tests share."""

import rabbitsim

PLOTS = ["lateness", "lateness_over_time", "backlog", "throughput", "memory", "timeline", "topology"]
SMALL_ORDERS = {"publishers.shop.count": 1500, "publishers.shop.delay": {"uniform": ["10s", "13s"]}}
AWKWARD = [
    "</pre><script>x=1</script>",
    "it's $(ls), {{ 7 * 7 }}",
    "$\\frac{$",
    "_订单",
    "bell\a" + "long" * 50,
]


def ideal(**keys):
    return rabbitsim.Scenario(**{"broker": {"profile": "ideal"}, **keys})


def awkward_scenario():
    return ideal(
        name=AWKWARD[0],
        description=AWKWARD[1],
        exchanges={AWKWARD[2]: {"type": "fanout"}},
        queues={name: {"arguments": {"x-max-length": 30}} for name in AWKWARD},
        bindings=[{"exchange": AWKWARD[2], "queue": name} for name in AWKWARD],
        publishers={AWKWARD[3]: {"exchange": AWKWARD[2], "count": 40}},
        consumers={"worker": {"queue": AWKWARD[0], "prefetch": 1, "service": {"exponential": "1s"}}},
        expect=["lateness.max < 5s", "early == 0"],
    )


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def ticks(axis):
    axis.figure.draw_without_rendering()
    low, high = sorted(axis.get_view_interval())
    places = axis.get_majorticklocs()
    labels = axis.get_major_formatter().format_ticks(places)
    return [label for place, label in zip(places, labels, strict=True) if low <= place <= high]
