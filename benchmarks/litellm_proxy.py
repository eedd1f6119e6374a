"""The bridge's peer, in an environment of its own, on loopback and with nothing remote."""

import asyncio
import json
import socket
import subprocess
import sys
from contextlib import asynccontextmanager, suppress

import aiohttp

from tests.support.environment import ROOT, scratch_environment

REQUIREMENT = "litellm[proxy]==1.108.22"
VENV = ROOT / ".cache" / "litellm"


def install():
    if not (VENV / "bin/litellm").exists():
        subprocess.run([sys.executable, "-m", "venv", VENV], check=True)
        subprocess.run([VENV / "bin/pip", "install", "--quiet", REQUIREMENT], check=True)


@asynccontextmanager
async def running(folder, model):
    """Yields its address and key."""
    install()
    key = "sk-made-up-master-key"
    env = scratch_environment(folder, LITELLM_LOCAL_MODEL_COST_MAP="True", LITELLM_LOG="ERROR")
    backend = {"model": "hosted_vllm/large", "api_base": f"{model.url}/v1", "api_key": "made-up"}
    config = {
        "model_list": [{"model_name": "large", "litellm_params": backend}],
        "litellm_settings": {"telemetry": False},
        "general_settings": {"master_key": key},
    }
    (folder / "litellm.yaml").write_text(json.dumps(config))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    proxy = await asyncio.create_subprocess_exec(
        *(VENV / "bin/litellm", "--config", "litellm.yaml", "--telemetry", "False"),
        *("--host", "127.0.0.1", "--port", str(port)),
        env={**env, "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True", "LITELLM_MODE": "PRODUCTION"},
        cwd=folder,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        await _ready(url := f"http://127.0.0.1:{port}")
        yield url, key
    finally:
        proxy.kill()
        await proxy.wait()


async def _ready(url):
    async with asyncio.timeout(120):
        while True:
            with suppress(aiohttp.ClientError):
                async with aiohttp.request("GET", f"{url}/health/liveliness"):
                    return
            await asyncio.sleep(0.5)
