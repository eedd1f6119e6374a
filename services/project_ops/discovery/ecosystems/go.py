"""Go's modules: every go.mod but those that the go command itself passes over."""

import posixpath
import re

from ...workspace.tree import join
from ..manifests import Manifests, link
from ..tasks import Declarations, Task

MANIFEST, WORK = "go.mod", "go.work"
COMMANDS = {"test": "test", "vet": "lint", "build": "build"}

_PASSED_OVER = re.compile(r"(?:^|/)(?:(?:vendor|testdata)(?:/|$)|[._])")
_MODULE = re.compile(r"""^[ \t]*module[\s(]+["`]?([^\s"`)]+)""", re.MULTILINE)
_REQUIRED = re.compile(r"""([^\s"`(]++)["`]?[ \t]+v\d""")


def discover(manifests: Manifests) -> Declarations:
    work, modules = re.sub("//.*", "", manifests.text(WORK) or ""), {}
    joined = manifests.exists(WORK)
    used = {posixpath.normpath(word) for word in re.findall(r"""[^\s"`()]+""", work)}
    with_code = _modules_with_code(manifests)
    for folder in sorted(manifests.snapshot.folders_with(MANIFEST)):
        path = join(folder, MANIFEST)
        # The go command refuses to work in a module that go.work does not use.
        passed_over = (folder or ".") not in used if joined else _PASSED_OVER.search(folder)
        if passed_over or (text := manifests.text(path)) is None:
            continue
        text = re.sub("//.*", "", text)
        if named := _MODULE.search(text):
            modules[folder] = named[1], _REQUIRED.findall(text)
        else:
            modules[folder] = "", []
            manifests.report(path, "invalid-manifest", f"{path} has no module line. Add one.")
    tasks = [
        Task(
            source="go",
            workspace=folder,
            name=name,
            manifest=join(folder, MANIFEST),
            argv=("go", name, "./..."),
            purpose=purpose,
            package_name=module,
        )
        for folder, (module, _) in modules.items()
        if module and folder in with_code
        for name, purpose in COMMANDS.items()
    ]
    needs = link(dict(modules))
    for needed in needs.values() if joined else ():
        needed.add("")  # Under go.work, any module can import any other without requiring it.
    # Without one of these at the root, a module deep down is more likely a sample.
    whole = joined or manifests.exists(MANIFEST)
    return Declarations(tasks, needs, {it for it in modules if "/" in it and not whole})


def _modules_with_code(manifests: Manifests) -> set[str]:
    """`go test` fails in a module that has no package."""
    found, modules = set(), set(manifests.snapshot.folders_with(MANIFEST))
    for path, folder in manifests.snapshot.folders.items() if modules else ():
        if any(name.endswith(".go") for name in folder.hashes):
            while path and path not in modules:
                path = posixpath.dirname(path)
            found.add(path)
    return found
