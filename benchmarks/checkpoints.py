"""Checkpoints, diff and undo in a generated monorepo, through the real stub, beside git."""

import asyncio
import time
from statistics import median

from ally.common.folders import tree_size
from ally.selftest.script import Reply, shell
from ally_protos.v1 import checkpoints_pb2 as pb
from benchmarks.checks import FILES_PER_PACKAGE, generate, timed
from benchmarks.figures import ms, ratio
from tests.support.projects import git
from tests.support.stack import booted

ROUNDS = 15
TURNS = 100


async def seconds_for(work):
    began = time.perf_counter()
    await work
    return time.perf_counter() - began


async def take_turn(checkpoints, workspace, number, edited):
    """Returns how long the checkpoints before and after it took."""
    call = checkpoints.Follow()

    async def ask(**given):
        await call.write(pb.CheckpointInput(**given))
        return await call.read()

    begin = pb.BeginCheckpoint(
        lineage=pb.Lineage(session="bench"), turn=number, workspace=workspace
    )
    before = await seconds_for(ask(begin=begin))
    for file in edited:
        file.write_text(f"{file.read_text()}\nTurn {number}")
    after = await seconds_for(ask(record_after_ns=time.time_ns()))
    await ask(end=True)
    return before, after


async def first_request(session):
    """Of a warm turn that follows one with a tool."""
    await session.say("Work", Reply(calls=[shell("true")]), Reply("Done."))
    turn = await session.say("Go on")
    return turn.requests[0].received - turn.sent


async def measure_project(stack, root):
    files = sorted(root.glob("packages/p1/src/part0/*.js"))
    session, which = await stack.session("dsh", root), pb.WhichSession(session="bench")
    peer, before, after, diff, undo = [], [], [], [], []
    async with stack.services.checkpoints() as checkpoints:
        first, _ = await take_turn(checkpoints, session.workspace, 1, files)
        for number in range(2, ROUNDS + 2):
            peer.append(timed(git, root, "status", "--porcelain"))
            took = await take_turn(checkpoints, session.workspace, number, files)
            before.append(took[0])
            after.append(took[1])
            diff.append(await seconds_for(checkpoints.Diff(pb.DiffRequest(which=which))))
            undo.append(await seconds_for(checkpoints.Restore(pb.RestoreRequest(which=which))))
        size = tree_size(stack.home.checkpoints)
        for number in range(TURNS):
            await take_turn(checkpoints, session.workspace, ROUNDS + 2 + number, files[:2])
        grown = tree_size(stack.home.checkpoints) - size
    sessions, requests = (session, await stack.session("dsh")), ([], [])
    for _ in range(ROUNDS):
        for each, samples in zip(sessions, requests, strict=True):
            samples.append(await first_request(each))
    return [
        ms(median(peer)),
        f"{ms(first)}, {size / 1e6:.0f} MB",
        *(f"{ms(median(it))}, {ratio(it, peer)}" for it in (before, after, diff, undo)),
        f"{grown / 1e6:.1f} MB",
        f"{ms(median(requests[0]))}, {ratio(*requests)}",
    ]


async def measure(folder, model):
    columns = [
        [
            "Files",
            "`git status`",
            "The first checkpoint",
            "Before a turn, ÷ git",
            "After it, ÷ git",
            "`diff` of ten files, ÷ git",
            "`undo` of them, ÷ git",
            f"{TURNS} turns of two edits add",
            "A warm turn's first request, ÷ that in an empty folder",
        ]
    ]
    for packages in (50, 500):
        root = generate(folder / f"project-{packages}", packages)
        await asyncio.sleep(3)  # Neither git nor Ally trusts the times of a file that is this new.
        git(root, "status")
        async with booted(folder / f"stack-{packages}", model) as stack:
            size = f"{packages * FILES_PER_PACKAGE:,}"
            columns.append([size, *await measure_project(stack, root)])
    return list(zip(*columns, strict=True))
