"""Runs the real `deploy/ally` in a scratch home, through pipes or on a terminal."""

import io
import json
import re
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pexpect
import psutil

from tests.support.environment import API_KEY, ROOT, scratch_environment

COMMAND = str(ROOT / "deploy" / "ally")
PATIENCE = 30


class Ally(ExitStack):
    def __init__(self, folder, model):
        super().__init__()
        self.env = scratch_environment(
            folder, DEEPSEEK_API_KEY=API_KEY, DEEPSEEK_BASE_URL=model.url, TERM="xterm-256color"
        )
        self.home = Path(self.env["ALLY_HOME"])
        self.workspace = folder / "workspace"
        self.workspace.mkdir()

    def start(self, *arguments, **env):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            [COMMAND, *arguments], env=self.env | env, cwd=self.workspace, **pipes
        )
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def __call__(self, *arguments, stdin=b"", **env):
        process = self.start(*arguments, **env)
        stdout, stderr = process.communicate(stdin, PATIENCE)
        assert b"Traceback" not in stderr
        return subprocess.CompletedProcess(
            arguments, process.returncode, stdout.decode(), stderr.decode()
        )

    def on_terminal(self, *arguments, **env):
        child = pexpect.spawn(
            COMMAND,
            list(arguments),
            env=self.env | {"PROMPT_TOOLKIT_NO_CPR": "1"} | env,
            cwd=self.workspace,
            dimensions=(24, 120),
            encoding="utf-8",
            timeout=PATIENCE,
        )
        child.logfile_read = io.StringIO()
        self.callback(child.close, force=True)
        return child

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("HOME") == self.env["HOME"]:
                    found.append(process)
        return found


def objects(text):
    return [json.loads(line) for line in text.splitlines()]


def read_until(process, kind):
    for line in process.stdout:
        if (event := json.loads(line))["type"] == kind:
            return event
    raise AssertionError(f"No {kind} event: {process.stderr.read()}")


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def finish(child):
    """The exit code of a command on a terminal, and what it left there."""
    child.expect(pexpect.EOF)
    child.close()
    return child.exitstatus, left_on_screen(child.logfile_read.getvalue())


def left_on_screen(output, height=24):
    """Plays the controls that redraw whole lines. Lines that scrolled off cannot be reached."""
    lines, row = [""], 0
    for piece in re.findall(r"\x1b\[[0-9;?]*[A-Za-z]|\n|[^\x1b\n\r]+", output):
        if piece == "\n":
            row += 1
            lines += [""] * (row + 1 - len(lines))
        elif piece == "\x1b[1A":
            row = max(row - 1, len(lines) - height, 0)
        elif piece == "\x1b[2K":
            lines[row] = ""
        elif not piece.startswith("\x1b"):
            lines[row] += piece
    return "\n".join(lines).rstrip()
