import os
import random
from collections import defaultdict

# The sandbox gives an agent a /tmp of its own. Scratch folders there would be out of its sight,
# and a test that it cannot touch them would pass for the wrong reason.
os.environ["PYTEST_DEBUG_TEMPROOT"] = "/var/tmp"


def pytest_addoption(parser):
    parser.addoption("--matrix", action="store_true", help="Run every case of the sampled tests")


def pytest_collection_modifyitems(config, items):
    """Of a test's cases that are marked `sampled`, one is run. Its name seeds the choice."""
    cases = defaultdict(list)
    for item in () if config.getoption("matrix") else items:
        if item.get_closest_marker("sampled"):
            cases[item.originalname].append(item)
    for name, sampled in cases.items():
        sampled.remove(random.Random(name).choice(sampled))
        config.hook.pytest_deselected(items=sampled)
        items[:] = [item for item in items if item not in sampled]
