"""The real `deploy/ally web` on a scripted model, and headless Chromium to use it with."""

import asyncio
import shutil
from asyncio.subprocess import PIPE
from contextlib import asynccontextmanager
from urllib.parse import urljoin

import psutil
from playwright.async_api import async_playwright, expect

from tests.support.environment import ROOT

ALLY = ROOT / "deploy/ally"
# On a machine with only loopback, Chromium says that it is offline and DSH does not connect.
ONLINE = "Object.defineProperty(Navigator.prototype, 'onLine', { get: () => true })"
QUIET = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]

expect.set_options(timeout=30_000)


async def start_web(env, cwd, *options):
    return await asyncio.create_subprocess_exec(
        ALLY, "web", *options, env=env, cwd=cwd, stdout=PIPE, stderr=PIPE
    )


@asynccontextmanager
async def serving(env, cwd, port=0, opens=False):
    cwd.mkdir(exist_ok=True)
    process = await start_web(env, cwd, "--port", str(port), *([] if opens else ["--no-open"]))
    try:
        address = (await process.stdout.readline()).decode().strip()
        assert address, (await process.stderr.read()).decode()
        yield Server(process, address, cwd)
    finally:
        if process.returncode is None:
            process.terminate()
        await process.communicate()


class Server:
    def __init__(self, process, address, workspace):
        self.process = process
        self.address = address
        self.origin = urljoin(address, "/").removesuffix("/")
        self.workspace = workspace

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)


@asynccontextmanager
async def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "Chromium is not on PATH. deploy/test installs it."
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=QUIET)
        yield browser
        await browser.close()


class Tab:
    """One page of the UI, in the user's terms."""

    @classmethod
    async def open(cls, browser, server, **options):
        context = await browser.new_context(viewport={"width": 1200, "height": 800}, **options)
        await context.add_init_script(ONLINE)
        tab = cls(await context.new_page())
        await tab.page.goto(server.address)
        await expect(tab.selector).to_be_visible()
        return tab

    def __init__(self, page):
        self.page = page
        self.selector = page.locator(".ally-trigger")
        self.badges = page.locator(".ally-badge")
        self.composer = page.locator("[contenteditable=true]")
        self.requests = []
        self.errors = []
        page.on("request", lambda request: self.requests.append(request))
        page.on("pageerror", lambda error: self.errors.append(error))

    @property
    def our_requests(self):
        return [request for request in self.requests if "/api/ally/" in request.url]

    def button(self, name):
        return self.page.get_by_role("button", name=name)

    def item(self, name):
        return self.page.get_by_role("menuitem", name=name)

    def text(self, text):
        return self.page.get_by_text(text).locator("visible=true").first

    async def new_session(self):
        await self.button("New session").first.click()
        await expect(self.badges).to_have_count(0)
        await expect(self.selector).to_be_enabled()

    async def select(self, name):
        await self.selector.click()
        await self.item(name).click()
        await expect(self.button(f"Harness: {name}")).to_be_visible()
        await expect(self.page.get_by_role("menu")).to_have_count(0)

    async def send(self, text):
        await self.composer.click()
        await self.page.keyboard.insert_text(text)
        await self.page.keyboard.press("Enter")

    async def say(self, text):
        """Sends a prompt, and returns the badge of its turn."""
        earlier = await self.badges.count()
        await self.send(text)
        await expect(self.badges).to_have_count(earlier + 1)
        return self.badges.nth(earlier)
