"""An npm registry for loopback, which can stall and fail."""

import asyncio
import io
import json
import tarfile

from aiohttp import web

PASSWORD = "made-up-password"


class Registry:
    """Has one package, whose install script would break it."""

    def __init__(self):
        self.downloads = 0
        self.asked = asyncio.Event()
        self.open = asyncio.Event()
        self.open.set()
        self.publish("1.2.0")

    def publish(self, version, program=""):
        self.manifest = {"name": "acme-cli", "version": version, "scripts": {"install": "exit 1"}}
        self.program = f"#!/bin/sh\n{program}"

    async def handle(self, request):
        if request.path == "/acme-cli":
            version = {**self.manifest, "dist": {"tarball": f"{request.url.origin()}/acme.tgz"}}
            return web.json_response(
                {
                    "name": "acme-cli",
                    "versions": {version["version"]: version},
                    "dist-tags": {"latest": version["version"]},
                }
            )
        if request.path != "/acme.tgz":
            status = 401 if request.path == "/private" else 404
            return web.json_response({"error": PASSWORD}, status=status)
        self.downloads += 1
        self.asked.set()
        await self.open.wait()
        return web.Response(body=self.tarball())

    def tarball(self):
        files = {"package.json": json.dumps(self.manifest), "bin/acme": self.program}
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz") as tar:
            for name, text in files.items():
                entry = tarfile.TarInfo(f"package/{name}")
                entry.size, entry.mode = len(text), 0o755
                tar.addfile(entry, io.BytesIO(text.encode()))
        return packed.getvalue()
