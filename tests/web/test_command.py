"""The life of `ally web`."""

import socket
from urllib.parse import urlsplit

import aiohttp
import psutil
import pytest
from playwright.async_api import expect

from tests.support.stack import model_environment, until
from tests.support.web import Tab, serving, start_web


def alive(processes):
    def lives(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return list(filter(lives, processes))


async def test_a_port_in_use_is_named(tmp_path, model):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        process = await start_web(model_environment(tmp_path, model), tmp_path, "--port", port)
        stdout, stderr = await process.communicate()
    assert (process.returncode, stdout) == (1, b"")
    assert f"Port {port} is in use" in stderr.decode()


@pytest.mark.long
async def test_restarts_keep_the_lane_open_the_new_folder_and_leave_nothing(
    tmp_path, model, browser
):
    env = model_environment(tmp_path, model, ALLY_HARNESS="claude-code")
    async with serving(env, tmp_path / "first") as server:
        tab = await Tab.open(browser, server)
        await expect(await tab.say("One")).to_contain_text("Claude Code")
        family = server.descendants()
        server.process.kill()
        await until(lambda: not alive(family))

    # Another port: DSH's system prompt, and so the lane's fingerprint, must not depend on it.
    async with serving(env, tmp_path / "first") as server:
        await tab.page.goto(server.address)
        await tab.page.get_by_role("treeitem", name="A scripted summary").click()
        await expect(tab.badges).to_have_count(1)
        badge = await tab.say("Two")
        await badge.locator(".ally-chip").click()
        await expect(badge).to_contain_text("Resumed")
        await tab.page.goto("about:blank")
        family = server.descendants()
    assert not alive(family)

    # The same port, on which the browser remembers the last session.
    async with serving(env, tmp_path / "second", urlsplit(server.address).port) as server:
        await tab.page.goto(server.address)
        await expect(tab.button("Choose workspace")).to_have_text("second")
        [dsh] = (child for child in server.descendants() if "--profile" in child.cmdline())
        dsh.kill()
        assert await server.process.wait() == 1
        assert "DSH's web UI has stopped" in (await server.process.stderr.read()).decode()


async def test_the_browser_is_logged_in_with_no_token_in_its_argv(tmp_path, model, browser):
    opener, told = tmp_path / "opener", tmp_path / "told"
    opener.write_text(f'#!/bin/sh\necho "$@" > {told}.draft && mv {told}.draft {told}\n')
    opener.chmod(0o755)
    env = model_environment(tmp_path, model, BROWSER=str(opener))
    async with serving(env, tmp_path / "work", opens=True) as server:
        await until(told.exists)
        assert urlsplit(server.address).query not in told.read_text()
        server.address = told.read_text().strip()
        await Tab.open(browser, server)
        async with aiohttp.request("GET", server.address, allow_redirects=False) as again:
            assert again.status == 404
