"""What a turn did, under its answer."""

from playwright.async_api import expect

from ally.selftest.script import Reply, shell
from tests.support.projects import put
from tests.support.stack import model_environment
from tests.support.web import Tab, serving


async def test_work_stays_in_sight_and_can_be_taken_back(browser, model, tmp_path):
    app = put(tmp_path / "shop", {"app": "old\n"}) / "app"
    env = model_environment(tmp_path, model)
    async with serving(env, app.parent) as server:
        tab = await Tab.open(browser, server)
        await tab.select("Codex")
        await tab.say("Hello")
        model.play(
            Reply(calls=[shell("echo new > app; echo it$((1+1))broke; exit 3")]), Reply(status=401)
        )
        badge = await tab.say("Work")
        await expect(tab.text("The provider refused the key")).to_be_visible()
        for row, opened in (("failed with code 3", "it2broke"), ("app +1 -1", "+new")):
            await badge.get_by_role("button", name=row).click()
            await expect(badge).to_contain_text(opened)

        await tab.button("Undo").click()
        await expect(badge).to_contain_text("undone")
        assert app.read_text() == "old\n"
        await tab.send("/redo")
        await expect(tab.button("Undo")).to_be_visible()
        await tab.send("/rewind 1")
        await expect(tab.badges).to_have_count(1)
        assert (app.read_text(), tab.errors) == ("old\n", [])

    async with serving(env, app.parent, port=server.origin.rpartition(":")[2]):
        await tab.page.wait_for_event("load", timeout=60_000)
        await expect(tab.badges).to_have_count(1)
