"""ally.toml."""

import pytest

from tests.support.projects import look, plan_for, planned, put

UNIT = '[checks.unit]\nrun = "hidden"\npurpose = "test"\n'
SEVERAL = """
[checks.build]
run = "make"
purpose = "Build"
paths = ["./src", "!*.md"]

[checks.unit]
run = "make test"
purpose = "test"
paths = ["tests/**"]
needs = ["build"]

[checks.docs]
run = "lint"
purpose = "lint"
folder = "./docs/"
paths = ["*.md"]
"""


@pytest.mark.parametrize("save", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_only_the_declared_checks_that_a_change_affects_are_planned(tmp_path, save):
    files = dict.fromkeys(["src/a", "tests/a", "docs/a.md"], "")
    put(tmp_path, {**files, "ally.toml": save(SEVERAL), "Makefile": "lint:\n\tx"})
    assert (
        planned(tmp_path, "src/gone") == planned(tmp_path, "tests/a") == ["ally:build", "ally:unit"]
    )
    assert planned(tmp_path, "src/notes.md") == ["ally:docs"]
    assert planned(tmp_path, "Makefile") == []
    assert len(planned(tmp_path, "ally.toml")) == 3


def test_a_check_depends_on_its_paths_and_on_those_of_what_it_needs(tmp_path):
    def digest_after(path):
        project = look(put(tmp_path, {path: path}))
        return project.source_digest(project.tasks["ally:unit"])

    put(tmp_path, {"ally.toml": SEVERAL})
    first = digest_after("docs/a.md")
    assert digest_after("docs/b.md") == first != digest_after("src/a")
    assert "checks.unit.paths" in look(tmp_path).notes[0]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("[checks.unit\n", "line 1"),
        (UNIT.encode("utf-16"), "UTF-8"),
        (UNIT.replace("checks", "check"), "`check`"),
        ("checks = 1", "`checks`"),
        ('[checks]\nunit = "x"', "`checks.unit`"),
        (UNIT.replace("run", "Run"), "`checks.unit.Run` is unknown. Did you mean 'run'?"),
        (UNIT.replace('"hidden"', '" "'), "`checks.unit.run`"),
        (UNIT.replace('"hidden"', '["a"]'), "`checks.unit.run`"),
        (UNIT.replace('"test"', '"tests"'), "`checks.unit.purpose`"),
        (UNIT + 'timeout = "5m"', "`checks.unit.timeout`"),
        (UNIT + "timeout = 0", "`checks.unit.timeout`"),
        (UNIT + 'paths = "src"', "`checks.unit.paths`"),
        (UNIT + 'folder = "../a"', "`checks.unit.folder`"),
        (UNIT + 'folder = "missing"', "`checks.unit.folder`"),
        (UNIT + 'needs = ["unti"]', "`checks.unit.needs` names 'unti'"),
        (UNIT + 'needs = ["unit"]', "`checks.unit.needs` makes a cycle"),
    ],
)
def test_a_wrong_file_is_reported_with_its_key_and_nothing_is_guessed(tmp_path, text, named):
    plan = plan_for(put(tmp_path, {"ally.toml": text, "Makefile": "test:\n\ttrue"}))
    [found] = plan.problems
    assert named in found.message
    assert "make:test" not in [step.task.id for step in plan.steps]


def test_a_file_in_another_case_is_named_and_an_empty_one_declares_nothing(tmp_path):
    put(tmp_path, {"Ally.toml": UNIT, "Makefile": "test:\n\ttrue"})
    assert plan_for(tmp_path).problems[0].message == "Rename Ally.toml to ally.toml."
    assert planned(put(tmp_path, {"ally.toml": "# Later"})) == ["make:test"]
