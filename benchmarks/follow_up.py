"""From sending a prompt to the provider's receiving the first request for it."""

import asyncio
from collections import defaultdict

from benchmarks.figures import ratio, spread
from tests.support.stack import CLIS, booted

HARNESSES = ("dsh", *CLIS)
ROUNDS = 25
SLOW_ROUNDS = 8
THINKING_TIME = 0.15
"""A CLI does its housekeeping just after a turn. Nobody types faster than that takes."""


async def delay(session, pause=THINKING_TIME):
    await asyncio.sleep(pause)
    turn = await session.say("And the next thing, please.")
    assert turn.status == "completed", turn.status
    return turn.requests[0].received - turn.sent


async def measure(folder, model):
    model.cache = None
    warm, cold, ahead = defaultdict(list), defaultdict(list), defaultdict(list)
    async with (
        booted(folder / "warm", model) as stack,
        booted(folder / "cold", model, ALLY_WARM_LANES="0") as cold_stack,
    ):
        sessions = {name: await stack.session(name) for name in HARNESSES}
        restarting = {name: await cold_stack.session(name) for name in CLIS}
        for session in [*sessions.values(), *restarting.values()] * 2:
            await delay(session)
        for number in range(ROUNDS):
            for name, session in sessions.items():
                warm[name].append(await delay(session))
            for name, session in restarting.items() if number < SLOW_ROUNDS else ():
                cold[name].append(await delay(session))
        for _ in range(SLOW_ROUNDS // 2):
            for name in CLIS:
                ahead[name].append(await delay(await stack.session(name, start_ahead=True), 5))

    own = warm["dsh"]
    head = ["Harness", "Warm", "÷ DSH", "Process per turn", "÷ warm", "Started ahead", "÷ DSH"]
    rows = [head, ["dsh", spread(own), *[""] * 5]]
    for name in CLIS:
        pairs = (warm[name], own), (cold[name], warm[name]), (ahead[name], own)
        rows.append([name, *(cell for a, b in pairs for cell in (spread(a), ratio(a, b)))])
    return rows


async def measure_long(folder, model):
    """One session of 2,000 messages, in which the harnesses take turns."""
    model.cache = None
    delays = defaultdict(list)
    async with booted(folder, model) as stack:
        session = await stack.session("dsh")
        for number in range(1000):
            await session.say(f"Question {number}. " + "Some words of a question. " * 8)
            model.requests.clear()
        for _ in range(3):
            for name in HARNESSES:
                await session.change(harness=name)
                await delay(session)
                delays[name] += [await delay(session) for _ in range(7)]
    rows = [[name, spread(taken), ratio(taken, delays["dsh"])] for name, taken in delays.items()]
    return [["Harness", "Warm, at 2,000 messages", "÷ DSH"], *rows]
