"""Real DSH, real CLIs and an instant scripted provider. Prints one Markdown table per benchmark."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from ally.common.service import run_loop
from ally.selftest.scripted_model import ScriptedModel
from benchmarks import (
    checkpoints,
    checks,
    commands,
    faults,
    follow_up,
    footprint,
    gateways,
    load,
    local_model,
    planning,
    scaling,
    switching,
    web,
)

BENCHMARKS = {
    "follow-up": follow_up.measure,
    "long-session": follow_up.measure_long,
    "gateways": gateways.measure,
    "commands": commands.measure,
    "sessions": load.measure_sessions,
    "footprint": footprint.measure,
    "endurance": load.measure_endurance,
    "switching": switching.measure,
    "scaling": scaling.measure,
    "faults": faults.measure,
    "planning": planning.measure,
    "checks": checks.measure,
    "checkpoints": checkpoints.measure,
    "web": web.measure,
}
NAMED = BENCHMARKS | {"local-model": local_model.measure}
"""That one downloads a model, so it runs only when it is named."""


async def main(names):
    for name in names:
        # Not in /tmp, which the sandbox hides.
        with TemporaryDirectory(dir="/var/tmp") as folder:
            async with ScriptedModel().serving() as model:
                head, *rows = await NAMED[name](Path(folder), model)
        print(f"\n## {name}\n")
        for row in (head, ["---"] * len(head), *rows):
            print("|", " | ".join(map(str, row)), "|", flush=True)


if unknown := set(sys.argv[1:]) - set(NAMED):
    sys.exit(f"No benchmark {unknown.pop()!r}. Choose from {', '.join(NAMED)}.")
run_loop(main(sys.argv[1:] or BENCHMARKS))
