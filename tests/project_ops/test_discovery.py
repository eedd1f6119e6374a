import subprocess

import pytest

from tests.support.projects import look, monorepo, package, plan_for, planned, put

NPM = {"packageManager": "npm@11.0.0"}

PROJECTS = {
    "pnpm": (
        {
            "package.json": '{\n "scripts": {"test": "pnpm -r test", "lint": "eslint ."}\n}\n',
            "pnpm-lock.yaml": "",
            "pnpm-workspace.yaml": "# All\npackages: ['./libs/**', '!libs/old']  # but one\n",
            "libs/a/package.json": package("a", test="jest", build="tsc"),
            "libs/deep/b/package.json": package("b", "a", test="jest"),
            "libs/old/package.json": package("old", test="jest"),
        },
        [
            "package@libs/a:build",
            "package@libs/a:test",
            "package@libs/deep/b:test",
            "package:lint",
        ],
    ),
    "make": (
        {
            "Makefile": ".PHONY: check\nFLAGS := -a:b\n# test-old:\ncheck: lint \\\n  test # both\n"
            "lint:\n\truff check\n\ntest: ; python -u run.py\ntest-all: tidy\ntidy:\n\truff --fix\n"
            "define HELP\nverify: this\nendef\n"
        },
        ["make:check"],
    ),
    "just": (
        {
            "justfile": 'set shell := ["sh"]\n# Tests\ntest *args:\n  pytest\n\nlint level="a:b":\n'
            "  x\ntest-one name:\n  y\n[private]\nspec:\n  z\ncheck-all: _tidy\n_tidy:\n  a\n\n"
            "  b --write\n"
        },
        ["just:lint", "just:test"],
    ),
    "uv": (
        {
            "pyproject.toml": '# Root\n[tool.uv.workspace]\nmembers = ["p/*"]\nexclude = ["p/x"]\n'
            '[tool.ruff]\n[tool.mypy]\nfiles = ["p"]\n',
            "uv.lock": "",
            "p/b/pyproject.toml": '[project]\nname = "B_core"\n[tool.pytest.ini_options]\n',
            "p/a/pyproject.toml": '[project]\nname = "a"\ndependencies = ["b-core>=1"]\n'
            '[dependency-groups]\ndev = ["pytest"]\n',
            "p/x/pyproject.toml": "[tool.pytest]\n",
        },
        ["python@p/b:pytest", "python@p/a:pytest", "python:mypy", "python:ruff"],
    ),
    "poe": (
        {
            "pyproject.toml": '[tool.pytest]\n[tool.ruff]\n[tool.poe.tasks]\ntest = "pytest -x"\n'
            'tidy = "ruff check --fix"\nlint = ["tidy"]\n',
            "tox.ini": "",
        },
        ["python:poe:test", "python:ruff"],
    ),
    "cargo": (
        {
            "Cargo.toml": '[workspace] # All\nmembers = ["c/*"]\n'
            '[workspace.dependencies]\nz = { path = "z" }\nx = "1"\n',
            "c/a/Cargo.toml": '[package]\nname = "a"\n[dependencies]\nz.workspace = true\n',
            "z/Cargo.toml": '[package]\nname = "z"\n',
        },
        ["cargo@z:test", "cargo@c/a:test"],
    ),
    "go": (
        {
            "go.work": "use (\n\t./a\n\t./b/\n\t./empty\n\t// ./unused\n)\n",
            "a/go.mod": "// The app\nmodule x.test/a\n\nrequire (\n\tx.test/b v0.0.0 // ours\n)\n",
            "b/go.mod": 'module "x.test/b"\n',
            "b/testdata/go.mod": "broken",
            "unused/go.mod": "module x.test/unused",
            "empty/go.mod": "module x.test/empty",
            **dict.fromkeys(["a/main.go", "b/lib/lib.go", "unused/main.go"], ""),
        },
        ["go@b:test", "go@a:test", "go@b:vet", "go@a:vet"],
    ),
    "make with variables": (
        {"Makefile": "test: $(A:.c=.o)\n\trun\ncheck:\n\tx\nifdef FULL\ncheck: test\nendif\n"},
        ["make:check", "make:test"],
    ),
    "just with expressions": (
        {"justfile": "test j=`nproc --all`:\n  a\nlint a=(x + 'y'):\n  b\n"},
        ["just:lint", "just:test"],
    ),
    "poetry": (
        {
            "pyproject.toml": '[tool.poetry.group.dev.dependencies]\npytest = "^8"\n'
            '[tool.poe.tasks]\nformat-check = "ruff format --check"\n',
            "setup.cfg": "[mypy]\n",
        },
        ["python:mypy", "python:poe:format-check", "python:pytest"],
    ),
    "hatch and unittest": (
        {
            "pyproject.toml": "[tool.ruff]\n[tool.hatch.envs.style.scripts]\n"
            'lint = "ruff check src {args}"\ncheck = ["black --check .", "lint"]\n'
            'fix = "lint --fix"\n',
            "tests/test_a.py": "import unittest\n",
            "tox.ini": "[flake8]\n",
        },
        ["python:hatch:style:check", "python:unittest"],
    ),
    "no lockfile, and fixtures of one name": (
        {
            "package.json": {"workspaces": ["f/*", "../out"], "scripts": {"test": "jest"}},
            **dict.fromkeys(["f/a/package.json", "f/b/package.json"], package("same")),
            "f/c/package.json": {"name": 1, "scripts": None, "dependencies": []},
            "docs/package.json": package("docs", test="jest"),
        },
        ["package:test"],
    ),
    "TOML 1.1": ({"pyproject.toml": "[tool]\nx = {\n  a = 1,\n}\n[tool.ruff]\n"}, ["python:ruff"]),
    "Latin-1, and an include": (
        {"Makefile": "include a.mk\n", "a.mk": "# Ren\xe9\ntest:\n\trun\n".encode("latin-1")},
        ["make:test"],
    ),
    "what can never pass": (
        {
            "package.json": package("a", test='echo "Error: no test specified" && exit 1'),
            "justfile": "[windows]\ntest:\n  a\n[unix]\nlint:\n  b\n",
        },
        ["just:lint"],
    ),
    "one suite under several names": (
        {
            "Makefile": "test:\n\tgo test -v $(FLAGS) ./...\nlint:\n\tnpm run lint\n",
            "go.mod": "module x.test/a",
            "a.go": "",
            "package.json": package(
                "a", lint="eslint", test="npm run unit", unit="jest", spec="jest"
            ),
        },
        ["go:vet", "make:lint", "make:test", "package:unit"],
    ),
    "side by side": (
        {
            "api/pyproject.toml": "[tool.ruff]\n",
            "web/package.json": {"workspaces": ["a"], "scripts": {"test": "jest --watchAll"}},
            "web/a/package.json": package("a", test="jest"),
            "web/yarn.lock": "",
        },
        ["package@web/a:test", "python@api:ruff"],
    ),
    "turbo with a step of its own": (
        {
            "package.json": {**NPM, "workspaces": ["a"], "scripts": {"lint": "turbo run lint"}},
            "turbo.json": {"tasks": {"lint": {"dependsOn": ["^build", "//#unused"]}}},
            "a/package.json": package("a", lint="eslint"),
        },
        ["package@a:lint", "package:lint"],
    ),
}

SAVINGS = {
    "clean": lambda text: text,
    "BOM": lambda text: f"\ufeff{text}",
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "no last line end": lambda text: text.rstrip("\n"),
}


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("kind", PROJECTS)
def test_each_kind_of_project_is_planned_however_it_was_saved(tmp_path, kind, saving):
    files, expected = PROJECTS[kind]
    save = SAVINGS[saving]
    put(tmp_path, {name: save(it) if isinstance(it, str) else it for name, it in files.items()})
    assert (look(tmp_path).diagnostics, planned(tmp_path)) == ([], expected)


@pytest.mark.parametrize(
    ("files", "code", "named"),
    [
        ({"package.json": '{"scripts": hidden}'}, "invalid-manifest", "package.json"),
        ({"package.json": "[]"}, "invalid-manifest", "package.json"),
        ({"package.json": "[" * 100_000}, "invalid-manifest", "package.json"),
        ({"package.json": "{}".encode("utf-16")}, "invalid-manifest", "package.json"),
        ({"package.json": " " * 2**23}, "manifest-too-large", "package.json"),
        ({"pnpm-workspace.yaml": "packages: [hidden"}, "invalid-manifest", "pnpm-workspace.yaml"),
        ({"pyproject.toml": "[hidden"}, "invalid-manifest", "pyproject.toml"),
        ({"Cargo.toml": "[hidden"}, "invalid-manifest", "Cargo.toml"),
        ({"Makefile": "test:\n\thidden", "test/a": ""}, "target-is-a-file", ".PHONY: test"),
        ({"Makefile": "unit-test:\n\thidden", "unit-test": ""}, "target-is-a-file", "unit-test"),
        ({"go.mod": "go 1.22"}, "invalid-manifest", "go.mod"),
        (
            {"package.json": {"workspaces": ["*"]}, "a/package.json": "{", "b/package.json": {}},
            "invalid-manifest",
            "a/package.json",
        ),
    ],
)
def test_a_broken_manifest_is_named_and_not_quoted(tmp_path, files, code, named):
    [found] = look(put(tmp_path, files)).diagnostics
    assert (found.code, named in found.message, "hidden" in found.message) == (code, True, False)


def test_a_broken_manifest_affects_only_what_depends_on_it(tmp_path):
    broken = {"packages/lib/package.json": '{"name": "lib",', "docs/package.json": "{"}
    put(monorepo(tmp_path), broken)

    def problems(changed):
        return [found.path for found in plan_for(tmp_path, changed).problems]

    assert problems("packages/other/code") == []
    assert problems("README") == ["packages/lib/package.json"]
    assert problems("docs/page") == ["docs/package.json"]
    assert planned(tmp_path, "packages/lib/code") == ["package@packages/app:test"]


def test_a_project_that_the_root_does_not_list_is_checked_when_its_own_files_change(tmp_path):
    tool = {**package("tool", "root", test="jest")}
    put(tmp_path, {"package.json": package("root", test="jest"), "tools/a/package.json": tool})
    assert planned(tmp_path, "code") == ["package:test"]
    assert planned(tmp_path, "tools/a/code") == ["package:test", "package@tools/a:test"]


@pytest.mark.parametrize("target", ["root/build/rules", "shared/Makefile"])
def test_a_manifest_may_be_a_link(tmp_path, target):
    root = put(tmp_path, {target: "test:\n\ttrue\n", "root/file": ""}) / "root"
    (root / "Makefile").symlink_to(tmp_path / target)
    assert planned(root) == ["make:test"]


def test_a_link_to_any_other_file_outside_is_not_followed(tmp_path):
    root = put(tmp_path, {"outside": "test:\n\ttrue\n", "root/file": ""}) / "root"
    (root / "Makefile").symlink_to("../outside")
    project = look(root)
    assert (project.tasks, [it.code for it in project.diagnostics]) == (
        {},
        ["manifest-read-failed"],
    )


def test_discovery_runs_nothing_and_a_large_lockfile_is_no_obstacle(tmp_path):
    files = {
        "Makefile": "X := $(shell touch ran)\ntest:\n\ttrue\n",
        "noxfile.py": "open('ran', 'w')\ndef tests(session): ...",
        "package.json": package("a", lint="x"),
        "yarn.lock": "x" * 20_000_000,
    }
    assert planned(put(tmp_path, files)) == ["make:test", "package:lint", "python:nox"]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "body", "purpose"),
    [
        ("check:type", "x", "typecheck"),
        ("Test.ESLint", "x", "lint"),
        ("test", "xo && tsd", "lint"),
        ("test", "tsc", "lint"),
        ("test", "xo && node run.js", "test"),
        ("check", "prettier --check .", "format"),
        ("check", "cross-env A=1 npx vitest run", "test"),
        ("verify", "x", "lint"),
    ],
)
def test_a_purpose_comes_from_the_name_and_from_what_it_runs(tmp_path, name, body, purpose):
    put(tmp_path, {"package.json": package("a", **{name: body})})
    assert look(tmp_path).tasks[f"package:{name}"].purpose == purpose


@pytest.mark.parametrize(
    "call",
    ["npm run lint || true", "npm run lint; x", "npm run lint -- a.js", "ONLY=a npm run lint"],
)
def test_a_task_whose_failure_another_would_hide_is_kept(tmp_path, call):
    put(tmp_path, {"package.json": package("a", lint="eslint", test=f"jest && {call}")})
    assert planned(tmp_path) == ["package:lint", "package:test"]


def test_another_name_is_planned_only_if_the_ci_runs_it_as_a_check(tmp_path):
    scripts = {name: f"./{name}" for name in ["test-ci", "test:staging", "deploy-test", "test:db"]}
    put(tmp_path, {"package.json": package("a", **scripts, **{"test-data": "cp .env.sample .env"})})
    assert planned(tmp_path) == []
    steps = [
        {"run": f"npm run {it}"} for it in ["test-ci", "deploy-test", "test-data", "test:db -- a"]
    ]
    put(tmp_path, {".github/workflows/a.yml": {"on": "push", "jobs": {"a": {"steps": steps}}}})
    assert planned(tmp_path) == ["package:test-ci"]


def test_what_may_write_or_never_end_is_not_planned(tmp_path):
    scripts = {
        "test": "python -u t.py --watch=false --fixtures",
        "test:watch": "jest",
        "test:new": "jest -u",
        **dict.fromkeys(["deploy-test", "db:drop:test", "clean-test", "lint-staged"], "x"),
        **dict.fromkeys(["test:prod-db", "smoke-test"], "x"),
        "check": "black . && npm run deploy-test",
        "lint": "npm run tidy",
        "tidy": "eslint --fix=all",
    }
    assert planned(put(tmp_path, {"package.json": {**NPM, "scripts": scripts}})) == ["package:test"]


def test_a_check_does_not_remake_a_file_that_it_needs(tmp_path):
    put(tmp_path, {"Makefile": "test: .env\n\ttrue\n.env:\n\techo new > .env\n", ".env": "mine"})
    subprocess.run(look(tmp_path).tasks["make:test"].argv, cwd=tmp_path, check=True)
    assert (tmp_path / ".env").read_text() == "mine"


def test_a_change_affects_its_package_and_those_that_need_it(tmp_path):
    lib, app, other = (f"package@packages/{name}:test" for name in ("lib", "app", "other"))
    monorepo(tmp_path)
    assert planned(tmp_path, "packages/lib/gone") == [lib, app]
    assert planned(tmp_path, "packages/other/code") == [other]
    assert planned(tmp_path, "packages/other-notes") == [lib, app, other]

    put(tmp_path, {"packages/lib/package.json": package("lib", "other")})
    assert planned(tmp_path, "packages/other/code") == [other, app], "through one with no scripts"
    aliased = {**package("app", test="x"), "devDependencies": {"it": "file:../other"}}
    put(tmp_path, {"packages/app/package.json": aliased})
    assert planned(tmp_path, "packages/other/code") == [other, app]


def test_packages_that_need_each_other_are_both_checked(tmp_path):
    put(monorepo(tmp_path), {"packages/lib/package.json": package("lib", "app", test="x")})
    assert len(planned(tmp_path, "packages/lib/code")) == 2


def test_a_root_script_that_does_more_than_fan_out_is_kept(tmp_path):
    scripts = {"test": "turbo run test && ./more"}
    put(
        monorepo(tmp_path),
        {"package.json": {**NPM, "workspaces": ["packages/*"], "scripts": scripts}},
    )
    assert planned(tmp_path, "packages/other/code")[-1] == "package:test"
