"""Every kill of tests/faults/crashes.py, with a count of how the turns ended."""

import shutil
import sys
from collections import Counter, defaultdict

from tests.faults.crashes import EVERY_FAULT, survive


async def measure(folder, _model):
    endings = defaultdict(Counter)
    for number, fault in enumerate(EVERY_FAULT):
        try:
            ending = await survive(folder / str(number), fault)
        except Exception as error:
            ending = "not survived"
            print(f"{fault}: {error!r}", file=sys.stderr)
        shutil.rmtree(folder / str(number))
        endings[fault.victim][ending] += 1
    rows = [["Killed", "Faults", "Survived", "Turn completed anyway"]]
    for victim, counts in [*endings.items(), ("all", sum(endings.values(), Counter()))]:
        total = counts.total()
        rows.append([victim, total, total - counts["not survived"], counts["completed"]])
    return rows
