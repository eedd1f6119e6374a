import os
import random
from collections import defaultdict

# The sandbox gives an agent a /tmp of its own. Scratch folders there would be out of its sight,
# and a test that it cannot touch them would pass for the wrong reason.
os.environ["PYTEST_DEBUG_TEMPROOT"] = "/var/tmp"


def pytest_addoption(parser):
    parser.addoption("--matrix", action="store_true", help="Run the sampled and long tests too")


def pytest_collection_modifyitems(config, items):
    """Of a test's `sampled` cases one is run, by a choice that its name seeds; of `long` none."""
    if config.getoption("matrix"):
        return
    cases, left_out = defaultdict(list), [it for it in items if it.get_closest_marker("long")]
    for item in filter(is_sampled, items):
        cases[item.originalname].append(item)
    for name, sampled in cases.items():
        sampled.remove(random.Random(name).choice(sampled))
        left_out += sampled
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


def is_sampled(item):
    """Kimi Code takes five times as long to start, so where cold turns are sampled, it is too."""
    slow = hasattr(item.module, "WARM_AND_COLD") and "kimi-code" in item.name
    return slow or item.get_closest_marker("sampled")
