import os
from unittest.mock import patch

import pytest

from ally.common.errors import Invalid
from ally.common.home import Home
from ally.common.settings import Settings, load_settings


@pytest.fixture
def load(tmp_path):
    def load(content=None, **env):
        home = Home(tmp_path, tmp_path / "tools")
        if content is not None:
            home.settings.write_bytes(content)
        with patch.dict(os.environ, env, clear=True):
            return load_settings(home)

    return load


def test_no_file_means_the_defaults(load):
    assert load() == Settings()


def test_a_file_from_windows_is_read(load):
    written = b'\xef\xbb\xbfharness = "codex"\r\nwritable_roots = [\r\n"/a",\r\n]\r\n'
    assert load(written) == Settings(harness="codex", writable_roots=("/a",))


def test_a_harness_is_named_in_any_letter_case(load):
    assert load(b'harness = "Codex"').harness == "codex"


def test_variables_override_the_file_unless_empty(load):
    written = b'lane_turns = 5\nharness = "codex"\npass_env = ["OLD"]'
    loaded = load(written, ALLY_LANE_TURNS="7", ALLY_HARNESS="", ALLY_PASS_ENV="A, B_*,")
    assert loaded == Settings(lane_turns=7, harness="codex", pass_env=("A", "B_*"))


@pytest.mark.parametrize(
    ("written", "message"),
    [
        (b"writeable_roots = []", "'writeable_roots'. Did you mean 'writable_roots'"),
        (b"zzz = 1", "Choose from harness, approvals"),
        (b'lane_turns = "many"', "lane_turns: Expected `int`"),
        (b"lane_turns = 0", "lane_turns: Expected `int` >= 1"),
        (b'writable_roots = "/a"', "writable_roots: Expected `array`"),
        (b'approvals = "never"', "approvals: .*'never'"),
        (b"harness = codex", "cannot be read as TOML.*line 1"),
        ('harness = "codex"'.encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_mistake_is_named_with_its_file(load, written, message):
    with pytest.raises(Invalid, match=rf"settings\.toml.*{message}"):
        load(written)


def test_a_wrong_variable_is_named(load):
    with pytest.raises(Invalid, match="ALLY_WARM_SECONDS: Expected `float`"):
        load(ALLY_WARM_SECONDS="soon")
