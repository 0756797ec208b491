"""attnjit cache, and the size cap."""

import os
import time

import pytest

from tests.support.checks import assert_refused
from tests.support.deployment import report_of

DAY = 86400
FOREIGN = ["notes.txt", "model.entry", ".attnjit-mine.tmp", "A" * 32 + ".entry"]


@pytest.fixture
def cache(tmp_path):
    (tmp_path / "cache").mkdir()
    return tmp_path / "cache"


@pytest.fixture
def add_kernel(command, cache):
    def add(name, days=0, **variables):
        before = set(cache.iterdir())
        flags = "--pass", name, "--emit=ptx", "--json"
        report_of(command("generate", *flags, ATTNJIT_CACHE_DIR=cache, **variables))
        (entry,) = set(cache.iterdir()) - before
        return make_old(entry, days)

    return add


def make_old(file, days):
    os.utime(file, (time.time() - days * DAY,) * 2)
    return file


def test_verify_names_damaged_entries_and_prune_deletes_them(command, cache, add_kernel):
    whole, damaged = add_kernel("sum"), add_kernel("merge")
    assert command("cache", "verify", cache).returncode == 0
    damaged.write_bytes(damaged.read_bytes()[:-1])
    verify = command("cache", "verify", cache)
    assert (verify.returncode, damaged.name in verify.stdout) == (1, True)
    first, second = command("cache", "list", cache).stdout.splitlines()
    assert (first.split()[-2:], second.split()[-2:]) == (
        ["helper", "sum"],
        ["damaged", damaged.name],
    )
    stats = report_of(command("cache", "stats", "--json", ATTNJIT_CACHE_DIR=cache))
    assert (stats["entries"], stats["damaged"], stats["max_bytes"]) == (2, 1, 2**30)
    assert stats["bytes"] == whole.stat().st_size + damaged.stat().st_size
    assert command("cache", "prune", cache, "--damaged").returncode == 0
    assert list(cache.iterdir()) == [whole]


def test_only_its_own_files_are_deleted(command, cache, add_kernel):
    new, older, oldest = add_kernel("sum"), add_kernel("merge", 5), add_kernel("list_tiles", 50)
    written, abandoned = cache / ".attnjit-1-2.tmp", cache / ".attnjit-3-4.tmp"
    for file in (written, abandoned, *(cache / name for name in FOREIGN)):
        file.write_text("text")
        make_old(file, 0 if file == written else 99)
    (cache / ("0" * 32 + ".entry")).mkdir()
    (cache / ("1" * 32 + ".entry")).symlink_to("notes.txt")

    def deleted_by(*arguments):
        before = set(cache.iterdir())
        report = report_of(command("cache", *arguments, cache, "--json"))
        gone = before - set(cache.iterdir())
        assert report["deleted"]["files"] == len(gone)
        return gone

    assert deleted_by("prune") == {abandoned}
    assert deleted_by("prune", "--max-age=30d") == {oldest}
    assert deleted_by("prune", f"--max-size={new.stat().st_size}") == {older}
    assert deleted_by("clear") == {new}


def test_a_compile_keeps_the_cache_within_its_cap(cache, add_kernel):
    old = add_kernel("merge", 2)
    new = add_kernel("advance_dropout", ATTNJIT_CACHE_MAX_SIZE=old.stat().st_size)
    assert list(cache.iterdir()) == [new]


def test_refusals(command):
    assert_refused(command("cache", "clear", "absent"), 2, "absent: expected a directory")
    assert_refused(command("cache", "clear", ""), 2, "an empty name")
    assert_refused(command("cache", "prune", "--max-size=big"), 2, "such as 500M")
    assert_refused(command("cache"), 2, "subcommand")
