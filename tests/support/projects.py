"""Small projects on disk, for the tests and benchmarks of project checks."""

import json
import subprocess

from ally.project_ops.checks.planning import ChangedProject, make_plan
from ally.project_ops.discovery.declared import DeclaredProject
from ally.project_ops.discovery.discovered import DiscoveredProject
from ally.project_ops.discovery.ecosystems import ROOT_FILES
from ally.project_ops.workspace.tree import Tree
from tests.support.tools import node_folder


def put(root, files):
    """A dictionary is written as JSON, and bytes as they are."""
    for name, content in files.items():
        text = json.dumps(content) if isinstance(content, dict) else content
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return root


def git(root, *arguments):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "gc.auto=0")
    env = {"PATH": "/usr/bin:/bin", "GIT_CONFIG_NOSYSTEM": "1"}
    return subprocess.run(
        ["git", *identity, *arguments], cwd=root, env=env, check=True, capture_output=True
    ).stdout.decode(errors="replace")


def commit(root):
    git(root, "init")
    git(root, "add", "--all")
    git(root, "commit", "--message=Work")
    return root


def tree_of(root, *hidden):
    return Tree(root, hidden, ROOT_FILES, "/usr/bin/git")


def look(root):
    snapshot = tree_of(root).scan()
    return DeclaredProject.read(snapshot, "", snapshot) or DiscoveredProject(snapshot)


def plan_for(root, *changed):
    """With no paths, for everything."""
    return make_plan([ChangedProject(look(root), changed or [""])], "verify")


def planned(root, *changed):
    return [step.task.id for step in plan_for(root, *changed).steps]


def package(name, *needs, **scripts):
    return {"name": name, "dependencies": dict.fromkeys(needs, "*"), "scripts": scripts}


def monorepo(root, test="grep -q good code"):
    """`app` needs `lib`, and `other` stands alone."""
    files = {"package.json": {"workspaces": ["packages/*"], "packageManager": "npm@11.0.0"}}
    for name, needs in {"lib": [], "app": ["lib"], "other": []}.items():
        files[f"packages/{name}/package.json"] = package(name, *needs, test=test)
        files[f"packages/{name}/code"] = "good\n"
    return put(root, files)


def offer_npm(folder):
    """Puts the managed Node's npm on the PATH of the scratch environment in that folder."""
    programs = node_folder()
    (npm := folder / "path/npm").write_text(f'#!/bin/sh\nPATH={programs}:$PATH exec npm "$@"\n')
    npm.chmod(0o755)
