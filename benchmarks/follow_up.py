"""From sending a prompt to the provider's receiving the first request for it."""

import asyncio
import json
from collections import defaultdict
from statistics import median

from benchmarks import chart
from benchmarks.figures import ms, ratio, spread
from tests.support.stack import CLIS, booted

HARNESSES = ("dsh", *CLIS)
ROUNDS = 25
SLOW_ROUNDS = 8
THINKING_TIME = 0.15
"""A CLI does its housekeeping just after a turn. Nobody types faster than that takes."""


async def delay(session, pause=THINKING_TIME, warm=None):
    await asyncio.sleep(pause)
    turn = await session.say("And the next thing, please.")
    assert turn.status == "completed", turn.status
    assert warm is None or turn.result.harness == "dsh" or turn.result.warm == warm
    return turn.requests[0].received - turn.sent


def time_in_the_cli(stack):
    """For the last turn, by the logs: from the router's prompt to the CLI's request."""

    def began(service, event):
        lines = map(json.loads, (stack.home.logs / f"{service}.log").read_text().splitlines())
        return [line["began"] for line in lines if line["event"] == event][-1]

    return began("bridge", "model call") - began("router", "prompt")


async def measure(folder, model):
    model.cache = None
    warm, cold, ahead, inside = (defaultdict(list) for _ in range(4))
    async with (
        booted(folder / "warm", model, ALLY_WARM_LANES="6", ALLY_WARM_MEGABYTES="8000") as stack,
        booted(folder / "cold", model, ALLY_WARM_LANES="0") as cold_stack,
    ):
        sessions = {name: await stack.session(name) for name in HARNESSES}
        restarting = {name: await cold_stack.session(name) for name in CLIS}
        for session in [*sessions.values(), *restarting.values()] * 2:
            await delay(session)
        for number in range(ROUNDS):
            for name, session in sessions.items():
                warm[name].append(await delay(session, warm=True))
                if name in CLIS:
                    inside[name].append(time_in_the_cli(stack))
            for name, session in restarting.items() if number < SLOW_ROUNDS else ():
                cold[name].append(await delay(session, warm=False))
            for name in CLIS if number < SLOW_ROUNDS else ():
                ahead[name].append(
                    await delay(await stack.session(name, start_ahead=True), 5, True)
                )
                inside[name, "ahead"].append(time_in_the_cli(stack))

    own = warm["dsh"]

    def row(label, cell):
        return [label, *map(cell, CLIS)]

    def floor(name):
        return median(own) + median(inside[name])

    bars = {n: (median(own), median(warm[n]) - floor(n), median(inside[n])) for n in CLIS}
    chart.draw({"dsh": (median(own), 0, 0), **bars})
    return [
        [f"DSH's own loop: {spread(own)}", *CLIS],
        row("Warm", lambda name: spread(warm[name])),
        row("÷ DSH's own", lambda name: ratio(warm[name], own)),
        row("Of it, in the adapter and the CLI", lambda name: spread(inside[name])),
        row("Floor (DSH's own + the CLI) ÷ DSH's own", lambda name: ratio([floor(name)], own)),
        row("Ally's share above the floor", lambda name: ms(median(warm[name]) - floor(name))),
        row("A process per turn", lambda name: spread(cold[name])),
        row("÷ warm", lambda name: ratio(cold[name], warm[name])),
        row("First turn, started 5 s ahead", lambda name: spread(ahead[name])),
        row("Of it, in the adapter and the CLI", lambda name: spread(inside[name, "ahead"])),
        row("÷ DSH's own follow-up", lambda name: ratio(ahead[name], own)),
    ]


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
                delays[name] += [await delay(session, warm=True) for _ in range(7)]
    rows = [[name, spread(taken), ratio(taken, delays["dsh"])] for name, taken in delays.items()]
    return [["Harness", "Warm, at 2,000 messages", "÷ DSH"], *rows]
