"""What the command of a well-known program does. Each function takes a command's `core`."""

import re
from functools import lru_cache

REPORT = "report"
"""A gate on coverage, which reads what a test has written."""
REWRITES = "it may change files"
REACHES_OUT = "it may publish or discard work"

_KINDS = {
    REPORT: r"coverage report|(?:c8|nyc) check-coverage|diff-cover",
    "typecheck": r"mypy|(?:based)?pyright|pyrefly|ty check|stubtest|tsc.* --noEmit|vue-tsc|tsgo|tsd"
    r"|tstyche|svelte-check|flow check|cargo (?:\+\S+ )?check|deno check",
    "format": r"prettier|oxfmt|black|isort|ruff format|dprint|gofmt|gofumpt|rustfmt|biome format"
    r"|clang-format|(?:cargo|go|deno) (?:\+\S+ )?fmt",
    "lint": r"eslint|oxlint|xo|standard|biome|stylelint|jshint|markdownlint(?:-cli2?)?|knip|publint"
    r"|ruff|flake8|pylint|pycodestyle|codespell|bandit|pre-commit run|prek run|yamllint|shellcheck"
    r"|cspell|typos|rubocop|golangci-lint run|staticcheck|go vet|cargo (?:\+\S+ )?clippy|deno lint",
    "test": r"pytest|py\.test|unittest|coverage run|python[\d.]* \S*(?:manage\.py test|tests?\.py)"
    r"|jest|vitest|mocha|ava|tap|tape|uvu|borp|jasmine|karma start|playwright test|cypress run"
    r"|(?:c8|nyc)(?! report| merge)|(?:node|tsx)(?: -\S+)* --test|gotestsum|ginkgo"
    r"|(?:go|richgo|bun|deno|dotnet|swift|mix|rake|hatch|flutter|dart) test|ctest|rspec"
    r"|phpunit|bats|cargo nextest run"
    r"|cargo (?:\+\S+ )?test(?!.* --no-run)|(?:\./)?(?:mvnw?|gradlew?)\b.* (?:test|verify|check)",
    "build": r"tsc|tsup|tsdown|unbuild|rollup|webpack|microbundle|sphinx-build|build|cargo doc"
    r"|(?:go|cargo|vite|next|mkdocs|uv|flit|poetry|hatch|cmake|dotnet) (?:--)?build",
}
_PATTERNS = {kind: re.compile(rf"(?:{it})(?:[@=]\S+)?(?!\S)") for kind, it in _KINDS.items()}

# These run a program by its name, if no script has that name.
_LAUNCHER = re.compile(r"^(?:pnpm|yarn) ")
_IDLE = re.compile(r"(?:echo|printf|set|export|exit|cd|fi|done|else|then|\[\[?|\$)(?!\S)|\w+=|$")
_INSTALLS = re.compile(
    r"(?:sudo )?(?:(?:npm|pnpm|yarn|bun) (?:i|ci|install|add)|yarn$|go (?:get|mod download)"
    r"|corepack|uv sync|apt(?:-get)?|(?:uv )?(?:pip3?|pipx|tool|poetry|pdm|go|cargo|bundle) install"
    r"|(?:pnpm )?playwright install|\S*/(?:\w+-)?install\S*)(?!\S)"
)
_CHORE = re.compile(r"(?:rm|rimraf|cp|mv|mkdir|ln|rsync|kill|psql|mysql|dropdb|createdb)(?!\S)")
_ENDLESS = re.compile(r"(?<!\S)--(?:watch|watchAll|ui|inspect-brk)(?![^\s=])(?!=false)")
_REWRITES = re.compile(
    r".*(?<!\S)--(?:fix|fix-only|write|update|update-snapshots?|updateSnapshot|apply)(?![^\s=])"
    r"(?!=false)|(?:pre-commit|prek) run|go (?:fmt|generate|mod tidy(?!.* -diff))"
    # Alone, these letters are too common: see `python -u` and `grep -w`.
    r"|.*\b(?:jest|vitest|ava|playwright)\b.* -u(?!\S)|(?:prettier|gofmt|gofumpt)\b.* -w(?!\S)"
    r"|(?:black|isort|oxfmt|rustfmt|ruff format|(?:cargo|deno|dprint) (?:\+\S+ )?fmt)(?!\S)"
    r"(?!.* (?:--check|--diff|-c(?!\S)))"
)
_REACHES_OUT = re.compile(
    r"(?:npm|pnpm|yarn|cargo|uv|poetry|flit|hatch) publish|twine upload|mkdocs gh-deploy"
    r"|(?:git|docker) push|git (?:clean|reset|checkout|restore|stash)|terraform (?:apply|destroy)"
    r"|kubectl (?:apply|delete)|gh (?:release|pr|workflow)"
)


@lru_cache(maxsize=2**14)
def kind_of(core: str) -> str:
    """A purpose, REPORT, "idle" for one that decides nothing, "install", "chore" or "other"."""
    if _INSTALLS.match(core):
        return "install"
    if _CHORE.match(core):
        return "chore"
    if _IDLE.match(core):
        return "idle"
    tool = _LAUNCHER.sub("", core)
    return next((kind for kind, pattern in _PATTERNS.items() if pattern.match(tool)), "other")


@lru_cache(maxsize=2**14)
def hazard_of(core: str) -> str:
    """Why it must not be run unasked, if so."""
    if kind_of(core) == "idle":
        return ""
    if _REACHES_OUT.match(core):
        return REACHES_OUT
    if _ENDLESS.search(core):
        return "it may never end"
    return REWRITES if _REWRITES.match(_LAUNCHER.sub("", core)) else ""
