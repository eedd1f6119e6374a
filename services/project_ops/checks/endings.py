"""What the output of a task adds to its exit code. It can take a pass away, and never give one."""

import re

_PROGRAM = r"[\u2018']?(?P<name>(?:(?:/|\S*(?:venv|node_modules)/)\S*bin/)?[\w.+-]+)[\u2019']?"
# A shell that runs a script file gives that file's name instead, and the script may be at fault.
_NOT_FOUND = re.compile(
    rf"^(?:\S*/)?(?:sh|bash|make(?:\[\d+\])?|env): (?:(?:line )?\d+: )?{_PROGRAM}: "
    r"(?:(?:command )?not found|No such file or directory)$",
    re.MULTILINE,
)
_EXITED_127 = re.compile(r"(?:Error|exit code) 127\b|ELIFECYCLE|spawn ENOENT")
_LAUNCHERS = re.compile(
    r"^\S*python[\d.]*: No module named (?P<name>pytest|mypy|ruff|black|flake8|coverage|tox|nox)$"
    r"|Failed to spawn: `(?P<spawned>[^`]+)`|^Command not found: (?P<poetrys>\S+)"
    r"""|^error: no such command: `(?P<cargos>\S+)`|Command "(?P<pnpms>\S+)" not found""",
    re.MULTILINE,
)
_NO_DOWNLOAD = re.compile(
    r"^An unexpected error has occurred: CalledProcessError: .*'fetch'"
    r"|^error: failed to (?:get `\S+` as a dependency|download from)"
    r"|^\S+ .*: (?:Get|reading) \"?https?://\S+/@v/|^(?:error:| +\u00d7) Failed to download `",
    re.MULTILINE,
)
_NOT_SET_UP = re.compile(
    r"could not find python interpreter|^An error has occurred: InvalidManifestError", re.MULTILINE
)
_NO_TESTS = re.compile(
    r"^(?:Ran 0 tests|running 0 tests|[#\u2139] tests 0$|No test(?:s| files) found|\s*0 passing"
    r"|Skipped \d+ incompatible environment)|\[no test(?:s to run| files)\]|\bno tests ran in",
    re.MULTILINE,
)
_SOME_TESTS = re.compile(
    r"^(?:Ran|running|[#\u2139] tests) [1-9]|\b[1-9]\d* (?:passed|passing|failed|failing)"
    r"|^(?:ok|FAIL)\s(?!.*no tests to run)",
    re.MULTILINE,
)
_ALL_SKIPPED = re.compile(
    r"^=* ?\d+ skipped(?:, \d+ (?:deselected|warnings?))* in "
    r"|^ *Tests:? +\d+ skipped(?:, \d+ total| \()"
    r"|^Ran (\d+) tests? in .*\s+OK \(skipped=\1\)|^[#\u2139] pass 0$",
    re.MULTILINE,
)
_FAILED_TESTS = re.compile(
    r"\b[1-9]\d* (?:failed|failing)|^(?:FAILED|--- FAIL|not ok)\b", re.MULTILINE
)
LAST_LINES = 8


def why_not_started(exit_code: int, output: str) -> str:
    """If a task that failed lacked a program or a download, and so says nothing of the code."""
    if has_failed_tests(output):
        return ""
    end = "\n".join(output.strip().split("\n")[-LAST_LINES:])
    found = (exit_code == 127 or _EXITED_127.search(end)) and _NOT_FOUND.search(end)
    if found := found or _LAUNCHERS.search(end):
        return f"{found[found.lastgroup or 0]} is not installed, or not on PATH"
    if found := _NOT_SET_UP.search(end):
        return found[0]
    return "it could not download what it needs" if _NO_DOWNLOAD.search(output) else ""


def has_failed_tests(output: str) -> bool:
    return bool(_FAILED_TESTS.search(output))


def ran_no_tests(output: str) -> bool:
    """`output` must be whole."""
    if _ALL_SKIPPED.search(output):
        return not re.search(r"\b[1-9]\d* pass|\bpass [1-9]|^OK$", output, re.MULTILINE)
    return bool(_NO_TESTS.search(output)) and not _SOME_TESTS.search(output)
