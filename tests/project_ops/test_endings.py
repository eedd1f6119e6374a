"""What output adds to an exit code."""

import pytest

from ally.project_ops.checks.endings import ran_no_tests, why_not_started


@pytest.mark.parametrize(
    ("code", "output", "missing"),
    [
        (127, "> lint\nsh: 1: eslint: not found", "eslint"),
        (127, "bash: line 1: .venv/bin/pytest: No such file or directory", ".venv/bin/pytest"),
        (2, "make: ruff: No such file or directory\nmake: *** [lint] Error 127", "ruff"),
        (1, "/usr/bin/python3: No module named pytest", "pytest"),
        (2, "error: Failed to spawn: `mypy`", "mypy"),
        (127, "./tool.sh: 3: typo: not found", ""),
        (127, "bash: line 1: bin/deleted-by-the-change: No such file or directory", ""),
        (1, "sh: 1: helper: not found\nassertion failed", ""),
        (127, "2 failed, 1 passed\nsh: 1: eslint: not found", ""),
        (1, "ModuleNotFoundError: No module named 'typo'", ""),
    ],
)
def test_only_a_missing_tool_means_that_a_check_could_not_start(code, output, missing):
    assert why_not_started(code, output).partition(" ")[0] == missing


@pytest.mark.parametrize(
    ("output", "is_empty"),
    [
        ("Ran 0 tests in 0.0s\n\nOK", True),
        ("?   \tx/a\t[no test files]", True),
        ("?   \tx/a\t[no test files]\nok  \tx/b\t0.1s", False),
        ("running 3 tests\n\nrunning 0 tests", False),
        ("=== 3 skipped in 0.1s ===", True),
        ("=== 2 passed, 3 skipped in 0.1s ===", False),
        ("Ran 2 tests in 0.0s\n\nOK (skipped=2)", True),
        ("  10 passing", False),
        ("", False),
    ],
)
def test_a_runner_may_say_that_it_ran_no_test(output, is_empty):
    assert ran_no_tests(output) == is_empty
