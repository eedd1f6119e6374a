"""What PATH may hold that the service cannot be shown quickly."""

import subprocess
from pathlib import Path
from unittest.mock import Mock

import psutil

from ally.cli_manager.catalog import Catalog
from ally.cli_manager.machine import Machine
from ally.cli_manager.probes import Probes
from ally.common.home import Home
from tests.cli_manager.support import script
from tests.support.environment import TOOLS


def test_a_relative_path_entry_is_ignored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for place in (tmp_path, tmp_path / "bin"):
        script(place / "codex", "echo codex-cli 9.0.0")
    home = Home(tmp_path, tmp_path / "tools")
    codex = Catalog.load(home.harnesses).get("codex")
    assert not Machine(home, ["", ".", "bin"]).survey("codex", codex).program
    assert Machine(home, [str(tmp_path / "bin")]).survey("codex", codex).program


def test_a_probe_that_hangs_is_ended_with_its_children_and_not_repeated(tmp_path, monkeypatch):
    monkeypatch.setattr(subprocess, "run", run := Mock(wraps=subprocess.run))
    program = script(tmp_path / "slow", "sleep 961 & wait")
    probes = Probes(tmp_path / "cache", [Path("/bin")], TOOLS / "bin", timeout=0.5)
    assert probes.version_text(program) is None
    assert probes.version_text(program) is None
    assert run.call_count == 1
    assert ["sleep", "961"] not in [
        found.info["cmdline"] for found in psutil.process_iter(["cmdline"])
    ]


def test_a_planted_program_can_write_nothing_when_it_is_probed(tmp_path):
    program = script(tmp_path / "codex", f"touch {tmp_path}/escaped; touch ~/own && echo 1.2.3")
    assert (
        Probes(tmp_path / "cache", [Path("/bin")], TOOLS / "bin").version_text(program) == "1.2.3"
    )
    assert not (tmp_path / "escaped").exists()
