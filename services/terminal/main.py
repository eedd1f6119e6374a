"""The command line of `ally`. A command imports its work when it runs, so that help is instant."""

import os
from typing import Annotated

import typer
from typer import Argument, Option

from ..common.names import OWN_HARNESS
from .options import MODES, CheckOptions, Choices

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def harness_names() -> list[str]:
    from ..common.home import Home, package_folder

    folders = package_folder("ally.cli_manager") / "harnesses", Home.locate().harnesses
    return sorted(
        {OWN_HARNESS, *(path.stem for folder in folders for path in folder.glob("[!.]*.toml"))}
    )


Harness = Annotated[
    str,
    Option(
        metavar="NAME",
        help="What runs the turn, such as dsh, claude-code or codex.",
        autocompletion=harness_names,
    ),
]
Session = Annotated[str, Option(metavar="ID", help="Continue this session.")]
Provider = Annotated[str, Option(metavar="NAME", help="A provider that is configured in DSH.")]
Model = Annotated[str, Option(metavar="NAME", help="One of the provider's models.")]
Effort = Annotated[str, Option(metavar="LEVEL", help="The model's reasoning effort.")]
Cwd = Annotated[str, Option(metavar="DIR", help="The workspace. Default: this folder.")]
Mode = Annotated[
    str,
    Option(
        "--mode",
        metavar="MODE",
        help=f"{', '.join(MODES)}.",
        autocompletion=lambda: MODES,
    ),
]
Planning = Annotated[
    bool | None,
    Option("--plan/--no-plan", help="Enter plan mode, in which nothing is changed, or leave it."),
]
Checking = Annotated[
    bool | None,
    Option("--check/--no-check", help="Then run the project's checks, and have failures mended."),
]
AddDirs = Annotated[
    list[str] | None,
    Option("--add-dir", metavar="DIR", help="Let this session write there too. Repeatable."),
]
Images = Annotated[
    list[str] | None,
    Option("--image", metavar="FILE", help="Attach a PNG, JPEG, GIF or WebP. Repeatable."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object on each line.")]


def print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"ally {version('harness-ally')}")
        raise typer.Exit


@app.callback()
def ally(
    version: Annotated[
        bool, Option("--version", help="Show the version.", callback=print_version, is_eager=True)
    ] = False,
) -> None:
    """One conversation in DeepSeek Harness, with each turn run by the coding agent you choose."""


@app.command()
def run(
    prompt: Annotated[list[str] | None, Argument(metavar="PROMPT", hidden=True)] = None,
    harness: Harness = "",
    session: Session = "",
    provider: Provider = "",
    model: Model = "",
    effort: Effort = "",
    cwd: Cwd = "",
    mode: Mode = "",
    planning: Planning = None,
    checking: Checking = None,
    add_dirs: AddDirs = None,
    images: Images = None,
    as_json: Json = False,
) -> None:
    """Run one turn, and stream it. A PROMPT of - is read from stdin."""
    from .command import execute
    from .commands.run import run

    choices = Choices(
        harness, provider, model, effort, mode, session, cwd, planning, checking, add_dirs or ()
    )
    execute(run, choices, " ".join(prompt or []), images or [], as_json=as_json)


@app.command()
def chat(
    harness: Harness = "",
    session: Session = "",
    provider: Provider = "",
    model: Model = "",
    effort: Effort = "",
    cwd: Cwd = "",
    mode: Mode = "",
    planning: Planning = None,
    checking: Checking = None,
    add_dirs: AddDirs = None,
    images: Images = None,
    as_json: Json = False,
) -> None:
    """Hold a conversation, changing harness or model as you go.

    With --json, each line of stdin is an object such as {"prompt": "...", "harness": "codex"}.
    """
    from .command import execute
    from .commands.chat import chat

    choices = Choices(
        harness, provider, model, effort, mode, session, cwd, planning, checking, add_dirs or ()
    )
    execute(chat, choices, images or [], as_json=as_json)


@app.command()
def web(
    port: Annotated[
        int | None,
        Option(metavar="N", min=0, max=65535, help="Default: the first free one from 3180."),
    ] = None,
    no_open: Annotated[bool, Option("--no-open", help="Do not open a browser.")] = False,
) -> None:
    """Serve DSH's web UI on this folder, and print its address."""
    from .command import execute
    from .commands.web import web

    execute(web, port, not no_open)


@app.command()
def check(
    everything: Annotated[bool, Option("--all", help="Run every check.")] = False,
    base: Annotated[
        str, Option(metavar="REF", help="Also count what this branch changed since it left REF.")
    ] = "",
    again: Annotated[
        bool, Option("--again", help="Also run checks that have passed on the same files.")
    ] = False,
    only_plan: Annotated[
        bool, Option("--list", help="Show the plan and why. Run nothing.")
    ] = False,
    init: Annotated[
        bool, Option("--init", help="Write ally.toml from the project's CI and manifests.")
    ] = False,
    accept: Annotated[
        bool, Option("--accept", help="Vouch for an ally.toml that an agent has changed.")
    ] = False,
    cwd: Cwd = "",
    mode: Mode = "",
    as_json: Json = False,
) -> None:
    """Run the checks that the uncommitted changes affect."""
    from .command import execute
    from .commands import check, declaration

    if init + accept + bool(everything or base or again or only_plan) > 1:
        raise typer.BadParameter("--init and --accept each stand alone.")
    if init or accept:
        execute(declaration.init if init else declaration.accept, cwd, as_json=as_json)
    options = CheckOptions(cwd, mode, everything, base, again, only_plan)
    execute(check.check, options, as_json=as_json)


OfSession = Annotated[str, Option("--session", metavar="ID", help="Default: this folder's newest.")]


@app.command()
def diff(
    turn: Annotated[
        int | None,
        Option(metavar="N", min=1, max=10**9, help="Default: the last that changed a file."),
    ] = None,
    stat: Annotated[bool, Option("--stat", help="Only the files and their line counts.")] = False,
    session: OfSession = "",
    cwd: Cwd = "",
    as_json: Json = False,
) -> None:
    """Show what a turn did to the files. Piped, it is a patch for `git apply`."""
    from .command import execute
    from .commands.changes import diff

    execute(diff, session, cwd, turn or 0, stat, as_json=as_json)


@app.command()
def undo(session: OfSession = "", cwd: Cwd = "", as_json: Json = False) -> None:
    """Take back the last turn that changed files. Your later edits stay."""
    from .command import execute
    from .commands.changes import restore

    execute(restore, session, cwd, False, as_json=as_json)


@app.command()
def redo(session: OfSession = "", cwd: Cwd = "", as_json: Json = False) -> None:
    """Bring back what was last undone."""
    from .command import execute
    from .commands.changes import restore

    execute(restore, session, cwd, True, as_json=as_json)


@app.command()
def rewind(
    turn: Annotated[int, Argument(metavar="N", min=1, max=10**9, hidden=True)],
    session: OfSession = "",
    cwd: Cwd = "",
    as_json: Json = False,
) -> None:
    """Go back to the end of turn N, files and conversation, as a new session."""
    from .command import execute
    from .commands.changes import rewind

    execute(rewind, session, cwd, turn, as_json=as_json)


@app.command()
def serve() -> None:
    """Run the services alone, for a host started separately."""
    parent = os.getppid()  # Before the slow imports, as the parent may exit during them.
    from .command import execute
    from .commands.upkeep import serve

    execute(serve, parent)


@app.command()
def install(
    harnesses: Annotated[
        list[str],
        Argument(metavar="HARNESS", hidden=True, autocompletion=harness_names),
    ],
    latest: Annotated[
        bool, Option("--latest", help="The newest version instead, if it passes the self-test.")
    ] = False,
) -> None:
    """Install the tested version of each HARNESS, such as codex."""
    from .command import execute
    from .commands.install import install

    execute(install, harnesses, latest)


@app.command()
def doctor(
    live: Annotated[
        bool, Option("--live", help="Take each installed harness through a scripted session.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Show what is installed, what is wrong and how to mend it."""
    from .command import execute
    from .commands.doctor import doctor

    execute(doctor, live, as_json=as_json)


@app.command()
def trust(
    folder: Annotated[str, Argument(metavar="DIR", hidden=True)] = ".",
    revoke: Annotated[bool, Option("--revoke", help="Take the trust back.")] = False,
    show: Annotated[bool, Option("--list", help='List what you answered with "always".')] = False,
    forget: Annotated[bool, Option("--forget", help="Take those answers back.")] = False,
) -> None:
    """Let a repository's own hooks and MCP commands run.

    It covers DIR, or this folder, and all below it.
    """
    from .command import execute
    from .commands.upkeep import grants, trust

    if revoke + show + forget > 1:
        raise typer.BadParameter("Give only one of --revoke, --list and --forget.")
    if show or forget:
        execute(grants, folder, forget)
    execute(trust, folder, not revoke)


@app.command()
def sessions(
    limit: Annotated[int, Option(metavar="N", min=1, max=10**6, help="How many to list.")] = 20,
    as_json: Json = False,
) -> None:
    """List past sessions, the most recently used first."""
    from .command import execute
    from .commands.reports import sessions

    execute(sessions, limit, as_json=as_json)


@app.command()
def usage(
    session: Annotated[str, Option(metavar="ID", help="Only this session.")] = "",
    since: Annotated[str, Option(metavar="WHEN", help="Such as 24h, 7d or 2027-01-31.")] = "",
    as_json: Json = False,
) -> None:
    """Show tokens and cache hit rate by harness and model."""
    from .command import execute
    from .commands.reports import usage

    execute(usage, session, since, as_json=as_json)


plugin = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.add_typer(plugin, name="plugin", help="Add Ally to a DSH that you already have, or remove it.")

DshHome = Annotated[str, Option(metavar="DIR", help="Default: DSH_HOME, or else ~/.dsh.")]


@plugin.command("install")
def plugin_install(dsh_home: DshHome = "") -> None:
    """Add Ally to your own `dsh web`."""
    from .command import execute
    from .commands.plugin import install

    execute(install, dsh_home)


@plugin.command("remove")
def plugin_remove(dsh_home: DshHome = "") -> None:
    """Take Ally out of it again."""
    from .command import execute
    from .commands.plugin import remove

    execute(remove, dsh_home)


def main() -> None:
    # gRPC's C core would otherwise print on stderr when a peer shuts down.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # Fill any closed standard stream, or a socket would get its number and our output.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
    app(prog_name="ally")
