"""The web UI as a user meets it: real DSH, CLIs, sandbox and browser, on one shared server."""

import asyncio
import base64
import re
import sqlite3
from contextlib import closing, contextmanager, suppress
from unittest.mock import patch

import aiohttp
import psutil
import pytest
from playwright.async_api import expect

from ally.selftest.script import Reply, call, shell
from tests.support.stack import until
from tests.support.web import Tab

PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
ROUTES = ("state", "open", "select", "install", "end-background")


def running(server, text):
    found = []
    for process in server.descendants():
        with suppress(psutil.Error):
            found += [process] if text in " ".join(process.cmdline()) else []
    return found


async def details(badge):
    await badge.locator(".ally-chip").click()
    return badge.locator("dl")


async def test_selecting_by_keyboard_starts_the_cli_ahead(tab, server, model):
    await expect(tab.button("Harness: DSH")).to_be_visible()
    assert not running(server, "app-server")
    await tab.selector.press("Enter")
    await expect(tab.item("Codex")).to_have_text(re.compile(r"Codex \d+\.\d+\.\d+"))
    for key in ("ArrowDown", "ArrowDown", "ArrowDown", "Enter"):
        await tab.page.keyboard.press(key)
    await expect(tab.button("Harness: Codex")).to_be_focused()
    await until(lambda: running(server, "app-server"))
    assert not model.requests


async def test_switching_hands_over_and_all_survives_a_reload(tab, model, server):
    first = len(model.requests)
    await tab.select("Claude Code")
    await tab.say("The word is quince")
    await tab.send("/harness codex")
    await expect(tab.button("Harness: Codex")).to_be_visible()
    await tab.say("And the number is 47")
    assert "quince" in model.requests[-1].text
    await tab.select("DSH")
    await tab.say("Carry on")
    own = model.requests[-1]
    assert {"bash", "edit", "subagent_codex"} <= own.tools.keys()
    assert "Harness Ally" in str(own.body["system"])
    assert str(server.workspace) in own.text
    await tab.select("Claude Code")
    await tab.say("What did I say?")
    assert "47" in model.requests[-1].news

    tab.requests.clear()
    await tab.page.reload()
    names = ("Claude Code", "Codex", "DSH", "Claude Code")
    labels = [f"{name} · deepseek-flash" for name in names]
    await expect(tab.badges.locator(".ally-chip")).to_have_text(labels)
    await expect(tab.badges.last).to_contain_text("not checked")
    await expect(tab.button("Harness: Claude Code")).to_be_visible()
    await expect(await details(tab.badges.last)).to_contain_text("Handoff · caught up on 2 turns")
    await expect(await details(tab.badges.nth(2))).to_contain_text(f"Input {own.usage[0]:,}")
    await tab.button("All calls").click()
    cells = tab.page.get_by_role("dialog").locator("tfoot td")
    uncached = sum(
        request.usage[0] for request in (*model.requests[first:], model.side_requests[-1])
    )
    assert (await cells.all_inner_texts())[:2] == ["4", f"{uncached:,}"]
    await tab.page.keyboard.press("Escape")
    await asyncio.sleep(1)
    assert len(tab.our_requests) == 1


async def test_a_turn_streams_locks_the_selector_and_stops(tab, model, server):
    await tab.select("Claude Code")
    model.play(Reply(then="hang"))
    await tab.send("Think")
    await expect(tab.text("Claude Code · deepseek-flash")).to_be_visible()
    await expect(tab.selector).to_be_disabled()
    await until(lambda: model.requests and "Think" in model.requests[-1].news)
    choice = {"session": tab.our_requests[-1].post_data_json["session"], "harness": "dsh"}
    refusal = await tab.page.request.post(f"{server.origin}/api/ally/select", data=choice)
    assert (await refusal.json())["error"]["code"] == "TURN_RUNNING"
    await tab.button("Stop generating").click()
    await expect(tab.badges).to_have_count(1)

    model.play(Reply("Starting the slow job.", [shell("touch began; sleep 972")], "A plan."))
    await tab.send("Work")
    await tab.button("Allow once").click()
    await expect(tab.text("Starting the slow job.")).to_be_visible()
    await expect(tab.text(re.compile("▸ Bash.*sleep 972"))).to_be_visible()
    await until(lambda: (server.workspace / "began").exists())
    await tab.button("Stop generating").click()
    await expect(tab.badges).to_have_count(2)
    await expect(tab.selector).to_be_enabled()
    await expect(await details(tab.badges.last)).to_contain_text("Unfinished work")
    await until(lambda: not running(server, "sleep 972"))


async def test_approvals_decide_and_commands_are_shown_as_text(tab, model, server):
    markup = "touch allowed; echo '<img src=x id=planted> `![a](b)`'; exit 3"
    await tab.select("Codex")
    model.play(Reply(calls=[shell(markup)]), Reply(calls=[shell("touch refused")]), Reply("Over."))
    await tab.send("Try both")
    await tab.button("Allow once").click()
    await expect(tab.text(re.compile("^touch refused|'touch refused'"))).to_be_visible()
    await tab.button("Reject").click()
    ledger = await details(tab.badges.first)
    assert (server.workspace / "allowed").exists()
    assert not (server.workspace / "refused").exists()
    await expect(ledger).to_contain_text(
        re.compile("<img src=x id=planted>.* · failed with code 3")
    )
    await expect(ledger).to_contain_text("touch refused · declined")

    await tab.button("Completed").click()
    await tab.button("Analysis completed").click()
    await tab.button("Think").click()
    await expect(tab.text(re.compile("✗ .*<img src=x id=planted>.* exit 3"))).to_be_visible()
    await expect(tab.page.locator("#planted, img[alt=a]")).to_have_count(0)


async def test_a_card_shows_each_line_and_always_is_kept(tab, model, server):
    command = "echo a # note\nrm -f x\necho b >> twice # \u202e<b id=planted>"
    await tab.select("Claude Code")
    model.play(*[Reply(calls=[shell(command)])] * 2, Reply("Over."))
    await tab.send("Run it twice")
    card = tab.page.get_by_role("region", name="Claude Code wants to run a command")
    shown = await card.locator("pre").inner_text()
    assert shown.splitlines() == command.replace("\u202e", "<U+202E>").splitlines()
    await tab.page.reload()
    await tab.button("Always for this project").click()
    await expect(tab.badges).to_have_count(1)
    assert (server.workspace / "twice").read_text() == "b\nb\n"


async def test_a_long_diff_of_dshs_own_agent_says_that_there_is_more(tab, model, folder):
    content = "".join(f"line {number}\n" for number in range(100))
    wider = {"sandbox_permissions": "danger-full-access", "justification": "It is outside."}
    outside = folder / "outside.txt"
    model.play(Reply(calls=[call("write", file_path=str(outside), content=content, **wider)]))
    await tab.send("Write it")
    card = tab.page.get_by_role("region", name="DSH wants to change files")
    await expect(card.get_by_role("heading").last).to_have_text(f"Create {outside}")
    await expect(card).to_contain_text("There is more")
    await expect(card.get_by_text("escalate sandbox to danger-full-access")).to_be_in_viewport()
    await card.locator(".ally-request").press("End")
    await expect(card).not_to_contain_text("There is more")
    await expect(card.locator(".ally-added")).to_have_count(100)
    await expect(tab.button("Always")).to_have_count(0)
    await tab.button("Reject").click()
    await expect(tab.badges).to_have_count(1)
    assert not outside.exists()


async def test_delegations_that_ask_at_once_are_named_in_turn(tab, model, server):
    def play(request):
        task = re.search(r"Task of (\w+)\.", request.news)
        if task and "subagent_codex" not in request.tools:
            return Reply(calls=[shell(f"touch by-{task[1]} ~/outside")])
        return Reply("Gathered.")

    agents = {"codex": "Codex", "claude_code": "Claude Code"}
    model.play(Reply(calls=[call(f"subagent_{it}", prompt=f"Task of {it}.") for it in agents]))
    card = tab.page.locator(".ally-approval")
    with patch.object(model, "improvise", play):
        await tab.send("Share it out")
        while agents:
            await expect(card).to_contain_text(re.compile(f"touch by-({'|'.join(agents)})"))
            shown = await card.inner_text()
            asker = re.search(r"touch by-(\w+)", shown)[1]
            assert shown.startswith(f"{agents.pop(asker)} wants to run a command")
            assert f"Delegated task: Task of {asker}." in shown
            await tab.button("Allow once").click()
        await expect(tab.badges).to_have_count(1)
    assert len(list(server.workspace.glob("by-*"))) == 2
    await expect(tab.badges.get_by_role("note")).to_contain_text("--add-dir DIR")
    await tab.page.reload()
    await expect(tab.badges.get_by_role("note")).to_be_visible()


async def test_a_question_is_left_to_dshs_own_card(tab, model):
    options = [
        {"label": "Red", "description": "Like a brick"},
        {"label": "Blue", "description": "<b>Sky</b>"},
    ]
    question = {
        "question": "Which colour?",
        "header": "Colour",
        "options": options,
        "multiSelect": False,
    }
    await tab.select("Claude Code")
    model.play(Reply(calls=[call("AskUserQuestion", questions=[question])]), Reply("Fine."))
    await tab.send("Ask me")
    await expect(tab.text("Which colour?")).to_be_visible()
    await tab.text("Blue").click()
    await tab.button("Submit").click()
    await expect(tab.badges).to_have_count(1)
    assert "Blue" in model.requests[-1].news


async def test_an_image_reaches_the_model_through_the_cli(tab, model):
    await tab.select("Claude Code")
    image = {"name": "dot.png", "mimeType": "image/png", "buffer": PIXEL}
    await tab.page.locator("input[type=file]").set_input_files(image)
    await expect(tab.page.get_by_role("img", name="dot.png")).to_be_visible()
    await tab.say("What colour is it?")
    request = model.requests[-1]
    blocks = [block for message in request.body["messages"] for block in message["content"]]
    assert "Bash" in request.tools
    assert [block["type"] for block in blocks].count("image") == 1


async def test_a_background_command_is_listed_and_ended(tab, model, server):
    await tab.select("Claude Code")
    model.play(Reply(calls=[shell("nohup sleep 973 >/dev/null 2>&1 &")]), Reply("Serving."))
    await tab.send("Serve")
    await tab.button("Allow once").click()
    await expect(tab.badges).to_have_count(1)
    await tab.send("/background ")
    await expect(tab.text(re.compile(r"\d+\s+claude-code\s+sleep 973"))).to_be_visible()
    assert running(server, "sleep 973")
    await tab.button("1 in the background").click()
    await tab.button("End sleep 973").click()
    await expect(tab.button("in the background")).to_have_count(0)
    assert not running(server, "sleep 973")


async def test_a_missing_harness_is_installed_and_a_failure_says_why(tab, model, folder):
    await tab.send("/harness kimi-code")
    await expect(tab.text("Kimi Code is not installed")).to_be_visible()

    # The scripted model has no packages, which makes it a registry that fails.
    npmrc = folder / "user/.npmrc"
    npmrc.write_text(f"registry={model.url}\n")
    await tab.item("Kimi Code Not installed Install").click()
    await expect(tab.item("Kimi Code")).to_contain_text(re.compile("404.*Retry", re.S))
    npmrc.unlink()
    await tab.item("Kimi Code").click()
    await expect(tab.item("Kimi Code")).to_contain_text(re.compile("Kimi Code.*Kimi.*Installing…"))
    await expect(tab.item("Kimi Code")).to_have_text(
        re.compile(r"^Kimi Code [\d.]+$"), timeout=12e4
    )
    await expect(tab.button("Harness: Kimi Code")).to_be_visible()
    await tab.page.keyboard.press("Escape")
    model.play(Reply("Hello from the new one."))
    await expect(await tab.say("Hello")).to_contain_text("Kimi Code")
    await expect(tab.text("Hello from the new one.")).to_be_visible()


async def test_a_standard_session_has_nothing_of_ours(tab, model):
    await tab.select("Codex")
    await tab.button("Harness Ally").click()
    await tab.item("Standard mode Work").click()
    await expect(tab.selector).to_have_count(0)
    tab.requests.clear()
    model.play(Reply("A standard answer."))
    await tab.send("Hello")
    await expect(tab.button("Good response")).to_be_visible()
    request = model.requests[-1]
    assert "bash" in request.tools
    assert "subagent_codex" not in request.tools
    assert "Harness Ally" not in request.text

    await tab.composer.press_sequentially("/")
    await expect(tab.page.get_by_role("option", name="compact")).to_be_visible()
    await expect(tab.page.get_by_role("option", name="harness")).to_have_count(0)
    await tab.composer.press("Backspace")
    await expect(tab.page.locator("[class*=ally-]")).to_have_count(0)
    assert not tab.our_requests


async def test_it_speaks_chinese_and_follows_the_dark_theme(browser, server, tab):
    other = await Tab.open(browser, server, locale="zh-CN", color_scheme="dark")
    await other.selector.click()
    await expect(other.item("DSH")).to_contain_text("内置")
    colour = "button => getComputedStyle(button).color"
    assert await other.selector.evaluate(colour) != await tab.selector.evaluate(colour)
    await other.page.context.close()


@pytest.mark.parametrize("route", ROUTES)
async def test_routes_need_the_login_and_our_origin(server, route):
    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as http:

        async def status(origin):
            url = f"{server.origin}/api/ally/{route}"
            async with http.post(url, data="{", headers={"origin": origin}) as response:
                return response.status

        assert await status(server.origin) == 401
        (await http.get(server.address)).close()
        assert await status(server.origin) == 400, "it reached us, and the body is bad"
        assert await status("http://127.0.0.1:1") == 403
        assert await status("null") == 403
        async with http.get(f"{server.origin}/api/ally/{route}") as response:
            assert response.status in (404, 405)


@contextmanager
def services_down(server):
    """The supervisor is held still, or it would bring them straight back."""
    [supervisor] = running(server, "-m ally.supervisor")
    supervisor.suspend()
    try:
        for service in supervisor.children():
            service.kill()
        yield
    finally:
        supervisor.resume()


async def test_with_our_services_down_dsh_can_still_be_chosen(tab, model, server, folder):
    await tab.select("Codex")
    with services_down(server):
        await tab.selector.click()
        await expect(tab.page.get_by_role("alert")).to_contain_text("Ally's services are down")
        await expect(tab.item("Claude Code")).to_be_disabled()
        await tab.item("DSH").click()
        await expect(tab.button("Harness: DSH")).to_be_visible()
        model.play(Reply("Still here."))
        badge = await tab.say("Anyone?")
        await expect(badge.get_by_role("button")).to_have_text("DSH · deepseek-flash")
        await expect(tab.text("Still here.")).to_be_visible()

    session = tab.our_requests[-1].post_data_json["session"]
    await tab.say("And now?")
    with closing(sqlite3.connect(folder / "ally/state.sqlite")) as store:
        query = "SELECT harness FROM selections WHERE session = ?"
        await until(lambda: store.execute(query, [session]).fetchall() == [("dsh",)])


async def test_the_selector_comes_back_after_a_failed_first_request(tab):
    await tab.page.route("**/api/ally/open", lambda route: route.abort(), times=1)
    await tab.page.reload()
    await expect(tab.selector).to_be_visible()
