"""Keeps what projects leave on the disk within its bounds, in the background."""

import threading
import time
from contextlib import suppress

import structlog

from ..common.home import Home
from ..common.settings import Settings
from . import caches
from .checkpoints.pruning import prune

log = structlog.get_logger()

DAY_SECONDS = 86400


def start_upkeep(home: Home, settings: Settings) -> None:
    def for_ever() -> None:
        while True:
            try:
                _prune_if_due(home, settings, time.time())
            except Exception as error:
                log.warning("checkpoints were not pruned", cause=repr(error))
            with suppress(OSError):
                caches.trim(home.caches, settings.cache_megabytes * 2**20, time.time())
            time.sleep(caches.PAUSE_SECONDS)

    threading.Thread(target=for_ever, name="upkeep", daemon=True).start()


def _prune_if_due(home: Home, settings: Settings, now: float) -> None:
    stamp = home.checkpoints / ".pruned"
    if not home.checkpoints.exists():
        return
    if not stamp.exists() or now - stamp.stat().st_mtime >= caches.PAUSE_SECONDS:
        oldest = now - settings.checkpoint_days * DAY_SECONDS
        prune(home.checkpoints, settings.checkpoint_megabytes * 2**20, oldest)
        stamp.touch()
