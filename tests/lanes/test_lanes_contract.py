"""The promises of lanes.proto, through the real stub, against two copies on one home."""

import asyncio
import sqlite3
import stat
import sys
import time
from contextlib import closing
from dataclasses import replace
from itertools import count

import grpc
import psutil
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from ally.common.errors import (
    AllyError,
    Conflict,
    Duplicate,
    Invalid,
    NotFound,
    Refused,
    Unavailable,
)
from ally.common.peer import Peer
from ally.lanes import schema
from ally_protos.v1 import lanes_pb2 as pb
from ally_protos.v1.lanes_pb2_grpc import LanesStub
from ally_protos.v1.model_pb2 import Usage
from ally_protos.v1.receipt_pb2 import CheckRecords
from ally_protos.v1.turn_pb2 import LANE_MODE_HANDOFF, STATUS_ABORTED, STATUS_COMPLETED, Work
from tests.lanes.support import ME, booted, holder_of, new_key, new_session, other_process
from tests.support.stack import until


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("lanes")


@pytest.fixture(scope="module")
async def copies(folder):
    async with booted(folder) as first, booted(folder) as second:
        yield first, second


@pytest.fixture
def lanes(copies):
    return copies[0]


def step(session, turn=1, number=1, harness="codex", **ending):
    return pb.Dispatch(
        session=session, turn=turn, step=number, harness=harness, model="m1", **ending
    )


def write(lane, holder=ME, **watermark):
    return pb.UpdateRequest(
        id=lane.id, holder=holder, revision=lane.revision, watermark=pb.Watermark(**watermark)
    )


async def is_healthy(copy):
    health = Peer(copy.run, "lanes", HealthStub, patience=30)
    async with health() as stub:
        answer = await stub.Check(HealthCheckRequest())
    await health.close()
    return answer.status == HealthCheckResponse.SERVING


async def test_a_call_without_the_secret_is_refused(lanes):
    assert await is_healthy(lanes)
    async with grpc.aio.insecure_channel(lanes.run.find("lanes")[0]) as channel:
        with pytest.raises(grpc.aio.AioRpcError) as refusal:
            await LanesStub(channel).GetSelection(pb.SessionRef(session="s"))
    assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED

    guesser = Peer(replace(lanes.run, secret="guess"), "lanes", LanesStub)
    with pytest.raises(AllyError, match="secret"):
        async with guesser() as stub:
            await stub.GetSelection(pb.SessionRef(session="s"))
    await guesser.close()


async def test_a_selection_is_per_session_and_shared_by_copies(copies):
    first, second = copies
    session = new_session()
    for harness in ("codex", "kimi-code"):
        await first.SetSelection(pb.Selection(session=session, harness=harness))
        assert (await second.GetSelection(pb.SessionRef(session=session))).harness == harness
    assert (await second.GetSelection(pb.SessionRef(session=new_session()))).harness == ""


async def test_the_store_is_private_versioned_and_in_wal_mode(lanes, folder):
    await lanes.SetSelection(pb.Selection(session="s", harness="codex"))
    files = list((folder / "ally").glob("state.sqlite*"))
    assert {"state.sqlite", "state.sqlite-wal"} <= {file.name for file in files}
    assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600}
    with closing(sqlite3.connect(folder / "ally" / "state.sqlite")) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (schema.latest(),)


async def test_of_racing_copies_only_one_begins_a_step(copies):
    session = new_session()
    for turn in range(20):
        attempts = (copy.BeginDispatch(step(session, turn)) for copy in copies * 2)
        outcomes = await asyncio.gather(*attempts, return_exceptions=True)
        kinds = [type(outcome) for outcome in outcomes]
        assert (kinds.count(pb.BeginDispatchResponse), kinds.count(Duplicate)) == (1, 3)


async def test_the_first_ending_wins(lanes):
    session = new_session()
    await lanes.BeginDispatch(step(session, status=STATUS_ABORTED, started_ms=1))
    ending = step(
        session,
        status=STATUS_COMPLETED,
        lane=LANE_MODE_HANDOFF,
        lane_reason="two new turns",
        usage=Usage(input=7),
        work=Work(files=["a.py"]),
    )
    stored = await lanes.EndDispatch(ending)
    assert stored.started_ms == pytest.approx(time.time() * 1000, abs=60_000)
    ending.started_ms = stored.started_ms
    assert stored == ending

    late = step(session, status=STATUS_ABORTED, usage=Usage(input=100))
    assert await lanes.EndDispatch(late) == stored
    (row,) = (await lanes.GetUsage(pb.GetUsageRequest(session=session))).rows
    assert row.usage == Usage(input=7)


async def test_a_step_never_begun_cannot_end(lanes):
    with pytest.raises(NotFound):
        await lanes.EndDispatch(step(new_session(), status=STATUS_COMPLETED))


async def test_400_dispatches_are_kept_and_the_rest_still_count(lanes):
    session = new_session()
    for turn in range(1, 403):
        await lanes.BeginDispatch(step(session, turn))
        await lanes.EndDispatch(step(session, turn, status=STATUS_COMPLETED, usage=Usage(output=2)))

    async def turns(from_turn):
        request = pb.ListDispatchesRequest(session=session, from_turn=from_turn)
        return [dispatch.turn for dispatch in (await lanes.ListDispatches(request)).dispatches]

    assert await turns(0) == list(range(3, 403))
    assert await turns(401) == [401, 402]
    with pytest.raises(Duplicate):
        await lanes.BeginDispatch(step(session, 1))
    (row,) = (await lanes.GetUsage(pb.GetUsageRequest(session=session))).rows
    assert (row.turns, row.usage.output) == (402, 804)


async def test_usage_is_sorted_and_counts_a_turn_once(lanes):
    session = new_session()
    usage = Usage(input=1, output=2, cache_read=3, cache_write=4)
    for place in [(1, 1, "kimi-code"), (1, 2, "kimi-code"), (2, 0, "dsh")]:
        await lanes.BeginDispatch(step(session, *place))
        await lanes.EndDispatch(step(session, *place, status=STATUS_ABORTED, usage=usage))
    rows = (await lanes.GetUsage(pb.GetUsageRequest(session=session))).rows
    assert [(row.harness, row.turns, row.usage) for row in rows] == [
        ("dsh", 1, usage),
        ("kimi-code", 1, Usage(input=2, output=4, cache_read=6, cache_write=8)),
    ]


async def test_delegations_have_their_own_records_within_one_turn(lanes):
    session = new_session()
    own = step(session, 1, 0, "dsh", usage=Usage(output=5))
    later, earlier = (
        step(session, 1, 0, delegation=number, usage=Usage(input=1, cache_read=3, output=2))
        for number in (10, 9)
    )
    for dispatch in (own, later, earlier):
        await lanes.BeginDispatch(dispatch)
    with pytest.raises(Duplicate, match="Delegation 9 of turn 1"):
        await lanes.BeginDispatch(earlier)
    for dispatch in (earlier, later, own):
        dispatch.status = STATUS_COMPLETED
        dispatch.work.files.append(f"file-{dispatch.delegation}")
        await lanes.EndDispatch(dispatch)

    stored = (await lanes.ListDispatches(pb.ListDispatchesRequest(session=session))).dispatches
    assert [(it.delegation, *it.work.files) for it in stored] == [
        (number, f"file-{number}") for number in (0, 9, 10)
    ]
    delegated = Usage(input=2, cache_read=6, output=4)
    everything = Usage(input=2, cache_read=6, output=9)
    assert await lanes.GetUsage(pb.GetUsageRequest(session=session)) == pb.UsageTable(
        rows=[
            pb.UsageRow(
                harness="codex",
                model="m1",
                turns=1,
                usage=delegated,
                tokens=12,
                cache_hit_rate=0.75,
            ),
            pb.UsageRow(harness="dsh", model="m1", turns=1, usage=own.usage, tokens=5),
        ],
        total=pb.UsageRow(turns=1, usage=everything, tokens=17, cache_hit_rate=0.75),
    )


async def test_a_session_with_no_usage_has_a_total_of_zero(lanes):
    table = await lanes.GetUsage(pb.GetUsageRequest(session=new_session()))
    assert table == pb.UsageTable(total=pb.UsageRow(usage=Usage()))


async def test_a_claim_is_idempotent_and_each_key_has_its_own_lane(lanes):
    key = new_key()
    lane = await lanes.Claim(pb.ClaimRequest(key=key, holder=ME))
    assert not lane.HasField("watermark")
    assert await lanes.Claim(pb.ClaimRequest(key=key, holder=ME)) == lane
    key.model = "m2"
    assert (await lanes.Claim(pb.ClaimRequest(key=key, holder=ME))).id != lane.id


async def test_a_lane_has_one_holder_across_copies(copies):
    first, second = copies
    key = new_key()
    with other_process() as process:
        rival = holder_of(process.pid)
        lane = await first.Claim(pb.ClaimRequest(key=key, holder=ME))
        await second.Release(pb.ReleaseRequest(id=lane.id, holder=rival))
        with pytest.raises(Conflict, match=f"process {ME.pid}"):
            await second.Claim(pb.ClaimRequest(key=key, holder=rival))
        await first.Release(pb.ReleaseRequest(id=lane.id, holder=ME))
        assert await second.Claim(pb.ClaimRequest(key=key, holder=rival)) == lane


@pytest.mark.parametrize("fate", ["dead", "zombie", "pid reused"])
async def test_a_holder_that_is_gone_is_replaced(lanes, fate):
    key = new_key()
    with other_process() as process:
        gone = holder_of(process.pid)
        if fate == "pid reused":
            gone.started -= 60
        lane = await lanes.Claim(pb.ClaimRequest(key=key, holder=gone))
        lane = await lanes.Update(write(lane, gone, unusable="a prompt is under way"))
        if fate != "pid reused":
            process.kill()
            while psutil.Process(process.pid).status() != psutil.STATUS_ZOMBIE:  # noqa: ASYNC110
                await asyncio.sleep(0.005)
        if fate == "dead":
            process.wait()
        assert await lanes.Claim(pb.ClaimRequest(key=key, holder=ME)) == lane
    with pytest.raises(Conflict):
        await lanes.Update(write(lane, gone))


async def test_an_update_needs_the_claim_and_the_stored_revision(lanes):
    claim = pb.ClaimRequest(key=new_key(), holder=ME)
    old = await lanes.Claim(claim)
    new = await lanes.Update(write(old, native_id="n1", seen=3, digest=b"\x00\xff"))
    assert new.revision > old.revision
    with pytest.raises(Conflict):
        await lanes.Update(write(old, native_id="stale"))
    await lanes.Release(pb.ReleaseRequest(id=new.id, holder=ME))
    with pytest.raises(Conflict):
        await lanes.Update(write(new, native_id="unheld"))
    assert await lanes.Claim(claim) == new


async def test_the_201st_lane_evicts_the_oldest_with_its_files(tmp_path):
    async with booted(tmp_path) as lanes:
        folders = []
        for _ in range(201):
            lane = await lanes.Claim(pb.ClaimRequest(key=new_key(), holder=ME))
            await lanes.Release(pb.ReleaseRequest(id=lane.id, holder=ME))
            folders.append(tmp_path / "ally" / "lanes" / lane.id)
            (folders[-1] / "home").mkdir(parents=True)
    async with booted(tmp_path):
        await until(lambda: not folders[0].exists())
    assert [folder for folder in folders if not folder.exists()] == folders[:1]


async def test_trust_covers_all_below_a_folder(lanes, tmp_path):
    async def decide(name, trusted):
        await lanes.SetTrust(pb.Trust(folder=str(tmp_path / name), trusted=trusted))

    async def trusted():
        names = [".", "app", "app/src", "app/vendor/lib", "apple", "link"]
        refs = {name: pb.FolderRef(folder=str(tmp_path / name)) for name in names}
        return [name for name, ref in refs.items() if (await lanes.GetTrust(ref)).trusted]

    (tmp_path / "link").symlink_to("app")
    await decide("app", True)
    assert await trusted() == ["app", "app/src", "app/vendor/lib", "link"]
    await decide("app/vendor", False)
    assert await trusted() == ["app", "app/src", "link"]
    await decide(".", False)
    assert await trusted() == []


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("SetSelection", pb.Selection(harness="codex")),
        ("BeginDispatch", pb.Dispatch(turn=1)),
        ("BeginDispatch", pb.Dispatch(session="s", step=1, delegation=1)),
        ("EndDispatch", pb.Dispatch(session="s")),
        ("Claim", pb.ClaimRequest(holder=ME)),
        ("Claim", pb.ClaimRequest(key=pb.LaneKey(session="s", harness="codex"))),
        ("SetTrust", pb.Trust(folder="relative", trusted=True)),
        ("GetTrust", pb.FolderRef()),
    ],
)
async def test_an_incomplete_request_is_invalid(lanes, method, message):
    with pytest.raises(Invalid):
        await getattr(lanes, method)(message)


async def test_the_service_answers_while_a_write_waits_for_a_lock(lanes, folder):
    selection = pb.Selection(session=new_session(), harness="codex")
    await lanes.SetSelection(selection)
    with closing(sqlite3.connect(folder / "ally" / "state.sqlite")) as db:
        db.execute("BEGIN IMMEDIATE")
        waiting = asyncio.create_task(lanes.SetSelection(selection))
        await asyncio.sleep(0.1)
        assert await is_healthy(lanes)
        assert not waiting.done()
    assert await waiting == selection


async def test_every_acknowledged_update_survives_a_kill(lanes, folder):
    claim = pb.ClaimRequest(key=new_key(), holder=ME)
    async with booted(folder) as doomed:
        lane = await doomed.Claim(claim)
        asyncio.get_running_loop().call_later(0.1, doomed.process.kill)
        for seen in count(1):
            try:
                lane = await doomed.Update(write(lane, seen=seen))
            except Unavailable:
                break
    stored = await lanes.Claim(claim)
    assert stored.revision - lane.revision in (0, 1)
    assert stored.watermark.seen == stored.revision


async def test_a_damaged_file_is_set_aside_and_announced_once(tmp_path):
    (tmp_path / "ally").mkdir()
    (tmp_path / "ally" / "state.sqlite").write_bytes(b"not a database" * 500)
    async with booted(tmp_path) as first, booted(tmp_path) as second:
        replies = await asyncio.gather(
            *(copy.BeginDispatch(step(new_session())) for copy in (first, second) * 2)
        )
    (kept,) = (tmp_path / "ally").glob("state.sqlite.damaged-*")
    assert kept.read_bytes() == b"not a database" * 500
    (notice,) = [reply.notice for reply in replies if reply.notice]
    assert str(kept) in notice


async def test_a_grant_holds_in_exactly_its_project_until_it_is_forgotten(copies, tmp_path):
    async def granted(project, key=b"k"):
        return (await second.HasGrant(pb.Grant(project=str(tmp_path / project), key=key))).granted

    first, second = copies
    (tmp_path / "link").symlink_to("shop")
    for project in ("link", "shop", "shop/lib", "shop-2"):
        await first.AddGrant(pb.Grant(project=str(tmp_path / project), key=b"k", label="edits"))
    assert await granted("shop")
    assert not any([await granted("shop", b"other"), await granted("shop/docs"), await granted("")])

    shop = pb.FolderRef(folder=str(tmp_path / "shop"))
    listed = await second.ListGrants(shop)
    assert [it.project for it in listed.grants] == [shop.folder, f"{shop.folder}/lib"]
    assert await first.ForgetGrants(shop) == listed
    assert [await granted(it) for it in ("shop", "shop/lib", "shop-2")] == [False, False, True]


async def test_a_newer_file_is_refused_untouched_by_a_healthy_service(tmp_path):
    (tmp_path / "ally").mkdir()
    path = tmp_path / "ally" / "state.sqlite"
    with closing(sqlite3.connect(path)) as db:
        db.executescript("CREATE TABLE future (x); PRAGMA user_version = 999")
    before = path.read_bytes(), path.stat().st_mode
    requests = {
        "GetSelection": pb.SessionRef(session="s"),
        "SetSelection": pb.Selection(session="s"),
        "BeginDispatch": step("s"),
        "SaveWork": step("s"),
        "EndDispatch": step("s", status=STATUS_COMPLETED),
        "ListDispatches": pb.ListDispatchesRequest(session="s"),
        "SetVerification": step("s"),
        "AddUsage": step("s"),
        "PutCheckRecords": CheckRecords(folder="/"),
        "GetCheckRecords": pb.FolderRef(folder="/"),
        "GetUsage": pb.GetUsageRequest(),
        "Claim": pb.ClaimRequest(key=new_key(), holder=ME),
        "Update": write(pb.Lane(id="x")),
        "Release": pb.ReleaseRequest(id="x", holder=ME),
        "SetTrust": pb.Trust(folder=str(tmp_path)),
        "GetTrust": pb.FolderRef(folder=str(tmp_path)),
        "AddGrant": pb.Grant(project=str(tmp_path), key=b"k"),
        "HasGrant": pb.Grant(project=str(tmp_path), key=b"k"),
        "ListGrants": pb.FolderRef(folder=str(tmp_path)),
        "ForgetGrants": pb.FolderRef(folder=str(tmp_path)),
    }
    async with booted(tmp_path) as lanes:
        for method in pb.DESCRIPTOR.services_by_name["Lanes"].methods:
            with pytest.raises(Refused, match=r"newer version.*Upgrade"):
                await getattr(lanes, method.name)(requests[method.name])
        assert await is_healthy(lanes)
    assert (path.read_bytes(), path.stat().st_mode) == before


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can limit another process")
async def test_a_disk_that_takes_no_more_gives_a_clear_error_and_loses_nothing(tmp_path):
    async with booted(tmp_path) as lanes:
        await lanes.BeginDispatch(step("s", 1))
        process = psutil.Process(lanes.process.pid)
        soft, hard = process.rlimit(psutil.RLIMIT_FSIZE)
        process.rlimit(psutil.RLIMIT_FSIZE, (0, hard))
        for _ in range(2):
            with pytest.raises(Refused, match="free space"):
                await lanes.BeginDispatch(step("s", 2))
        process.rlimit(psutil.RLIMIT_FSIZE, (soft, hard))
        assert (await lanes.BeginDispatch(step("s", 2))).notice == ""
        kept = await lanes.ListDispatches(pb.ListDispatchesRequest(session="s"))
    assert [dispatch.turn for dispatch in kept.dispatches] == [1, 2]
