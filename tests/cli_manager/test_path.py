"""What PATH may hold that the service cannot be shown quickly."""

from pathlib import Path

import psutil

from ally.cli_manager.catalog import Catalog
from ally.cli_manager.machine import Machine
from ally.cli_manager.probes import Probes
from ally.common.home import Home
from tests.cli_manager.support import script


def test_a_relative_path_entry_is_ignored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for place in (tmp_path, tmp_path / "bin"):
        script(place / "codex", "echo codex-cli 9.0.0")
    home = Home(tmp_path, tmp_path / "tools")
    codex = Catalog.load(home.harnesses).get("codex")
    assert not Machine(home, ["", ".", "bin"]).survey("codex", codex).program
    assert Machine(home, [str(tmp_path / "bin")]).survey("codex", codex).program


def test_a_probe_that_hangs_is_ended_with_its_children_and_not_repeated(tmp_path):
    pids = tmp_path / "pids"
    program = script(tmp_path / "slow", f"sleep 60 & echo $! >> {pids}; wait")
    probes = Probes(tmp_path / "cache", [Path("/bin")], timeout=0.5)
    assert probes.version_text(program) is None
    assert probes.version_text(program) is None
    (pid,) = map(int, pids.read_text().split())
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
