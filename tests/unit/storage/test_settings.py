"""Switches and settings, as people type them."""

import os

import pytest
from builder import entry_files, fresh
from support import python

from ircache._core.variables import env_flag, parse_duration
from ircache._persistent.storage.settings import read_settings


@pytest.mark.parametrize(
    ("text", "is_on"),
    [
        *((text, True) for text in ("1", " TRUE ", '"on"', "' y '")),
        *((text, False) for text in ("", '""', '"0"', "Off\r", "n", "None")),
    ],
)
def test_a_switch(text, is_on, monkeypatch):
    monkeypatch.setenv("SWITCH", text)
    assert env_flag("SWITCH") is is_on


@pytest.mark.parametrize("name", ["IRCACHE_DISABLE", "IRCACHE_CHECK", "IRCACHE_PURE_PYTHON"])
def test_an_unknown_word_is_neither_on_nor_off(name):
    done = python("-c", "from ircache import lru_cache_ir", env={name: "flase"}, check=False)
    assert f"{name} must be 1, true, yes or on, or 0, false, no or off, not 'flase'" in done.stderr


@pytest.mark.parametrize(
    ("text", "seconds"), [("", 600), ("0", 0), ("2.5", 2.5), ('"5m"', 300), (" 1 Hour", 3600)]
)
def test_the_longest_wait(text, seconds, monkeypatch):
    monkeypatch.setenv("IRCACHE_MAX_WAIT", text)
    assert read_settings().max_wait == seconds


@pytest.mark.parametrize("text", ["6M", "6mo", "6 months", "1y", "5ms", "-1s", "30", "1,5h", "off"])
def test_an_unclear_time_is_an_error_that_names_the_units(text):
    with pytest.raises(ValueError, match="--age must be a time in s, min, h, d or w"):
        parse_duration(text, "--age")


@pytest.mark.parametrize("word", ["off", "0", '"False"', " none "])
def test_a_word_turns_the_remote_off(word, monkeypatch):
    monkeypatch.setenv("IRCACHE_REMOTE", word)
    assert not read_settings().remotes
    monkeypatch.setenv("IRCACHE_REMOTE", "no URL, which a call would refuse")
    assert fresh(remote=word)(1)


@pytest.mark.parametrize("form", ['"{} {}"', '"{}" "{}"', "'{}', '{}'", '"{}" {}'])
def test_remotes_may_be_quoted_together_or_each_alone(form, monkeypatch):
    urls = "file:///one", "file:///another one"
    monkeypatch.setenv("IRCACHE_REMOTE", form.format(*urls))
    assert read_settings().remotes == urls


@pytest.mark.parametrize("text", ['"~/a b"', "$HOME/a b", "'${HOME}/a b' "])
def test_a_folder_from_an_env_file_is_expanded(text, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("IRCACHE_DIR", text)
    fresh()(1), fresh(directory=text)(2)
    assert len(entry_files(tmp_path / "a b")) == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("off", "IRCACHE_DISABLE=1"),
        ("1", "IRCACHE_DISABLE=1"),
        ("Disabled", "IRCACHE_DISABLE=1"),
        ("redis://:hunter2@127.0.0.1:1", "IRCACHE_REMOTE"),
        ("$NO_SUCH_NAME/cache", r"\$NO_SUCH_NAME in .* is not set"),
        ("$(pwd)/cache", r"\$\(pwd\) in .* is not set"),
        ('"~"/cache', "a path"),
    ],
)
def test_what_is_no_path_makes_no_folder(text, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=f"directory must be.*{cause}"):
        fresh(directory=text)
    monkeypatch.setenv("IRCACHE_DIR", text)
    with pytest.raises(ValueError, match=f"IRCACHE_DIR must be.*{cause}") as error:
        fresh()(1)
    assert not os.listdir() and "hunter2" not in str(error.value)


def test_a_folder_with_a_dollar_in_its_name_is_used(tmp_path):
    (folder := tmp_path / "a$NO_SUCH_NAME").mkdir()
    fresh(directory=folder)(1)
    assert len(entry_files(folder)) == 1
