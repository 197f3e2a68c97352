"""The caches, among processes, threads, forks and failing disks."""

import errno
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import fuser
from fuser.runtime import disk
from fuser.runtime.devices.cpu import Cpu
from tests.support.running import normal

KEY = ("source", 1)
SCRIPT = """
import numpy as np, pytest, fuser
from tests.support import fake_cupy

def backward(x, w):
    y = np.exp(x - x.max(-1, keepdims=True)) * w
    return y / y.sum(-1, keepdims=True), (y * x).sum(0)

fake_cupy.install(pytest.MonkeyPatch())
x, w = np.ones((8, 32), np.float32), np.ones(32, np.float32)
for device in ("cpu", "emulator", "cuda"):
    assert (fuser.jit(backward, device=device)(x, w)[1] == 8).all()
print(fuser.cache_info().compiles)
"""


@pytest.fixture
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("FUSER_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_a_second_process_compiles_nothing_whatever_its_hash_seed():
    def compiles(seed):
        options = {"cwd": Path(__file__).parents[2], "env": os.environ | {"PYTHONHASHSEED": seed}}
        return int(subprocess.check_output([sys.executable, "-c", SCRIPT], **options))

    assert compiles("1") >= 3
    assert compiles("2") == 0


def test_entries_are_private_and_found_by_their_whole_key(folder):
    assert [disk.cached(key, lambda n=n: bytes([n])) for n, key in enumerate([KEY, ("source", 2), KEY])] == [
        b"\0",
        b"\1",
        b"\0",
    ]
    assert not any(path.stat().st_mode & 0o077 for path in (folder, *folder.rglob("*")))


@pytest.mark.parametrize(
    "damage",
    [
        lambda entry: entry.write_bytes(entry.read_bytes()[:-1]),
        lambda entry: entry.write_bytes(b""),
        lambda entry: entry.write_bytes(os.urandom(100)),
        lambda entry: entry.chmod(0o666),
        lambda entry: entry.unlink() or os.mkfifo(entry),
        lambda entry: entry.unlink() or entry.mkdir(),
    ],
    ids=["truncated", "empty", "garbage", "writable by others", "a pipe", "a folder"],
)
def test_a_damaged_entry_costs_a_compile(folder, damage):
    disk.cached(KEY, lambda: b"old")
    damage(*entries(folder))
    assert disk.cached(KEY, lambda: b"new") == b"new"


def test_an_entry_under_the_name_of_another_is_not_believed(folder):
    disk.cached(KEY, lambda: b"one")
    (first,) = entries(folder)
    disk.cached(("other",), lambda: b"other")
    (second,) = set(entries(folder)) - {first}
    second.replace(first)
    assert disk.cached(KEY, lambda: b"one") == b"one"


def test_a_full_disk_costs_a_compile_and_leaves_no_draft(folder, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(disk, "_checksum", full)
    assert disk.cached(KEY, lambda: b"new") == b"new"
    assert not entries(folder)


def test_the_least_recently_used_entries_and_stale_drafts_go(folder, monkeypatch):
    monkeypatch.setattr(disk, "MOST_BYTES", 256 * 300)
    disk.cached(KEY, lambda: bytes(100))
    (kept,) = entries(folder)
    (draft := kept.with_name("tmp_of_a_killed_process")).write_bytes(bytes(200))
    os.utime(draft, (0, 0))
    for number in range(1500):
        disk.cached((number,), lambda: bytes(100))
        os.utime(kept, (2**32, 2**32))
    assert sum(path.stat().st_size for path in entries(folder)) <= disk.MOST_BYTES
    assert kept.exists() and not draft.exists()


def test_concurrent_writers_never_show_a_partial_entry(folder, monkeypatch):
    contents = os.urandom(1 << 18)
    disk.cached(KEY, lambda: contents)
    (entry,) = entries(folder)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: disk._write(entry, contents) or disk._read(entry), range(40))) == {contents}


def test_threads_that_call_at_once_compile_once(folder):
    fused, x, before = fuser.jit(lambda x: x * 0.3125 + 17), normal(50), fuser.cache_info().compiles
    with ThreadPoolExecutor(8) as pool:
        for result in pool.map(fused, [x] * 32):
            np.testing.assert_array_equal(result, x * 0.3125 + 17)
    assert fuser.cache_info().compiles == before + 1


def test_an_interrupted_compile_is_simply_repeated(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    fused, x = fuser.jit(lambda x: x * 0.4375 - 19), normal(50)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Cpu, "load", interrupt)
        fused(x)
    with ThreadPoolExecutor(1) as pool:
        np.testing.assert_array_equal(pool.submit(fused, x).result(30), x * 0.4375 - 19)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("stage", ["tracing", "compiling"])
def test_a_child_can_compile_though_another_thread_was_at_it(monkeypatch, stage):
    reached, forked, load, parent = threading.Event(), threading.Event(), Cpu.load, os.getpid()

    def pause(now):
        if now == stage and os.getpid() == parent:
            reached.set()
            forked.wait(0.3)

    monkeypatch.setattr(Cpu, "load", lambda *args: pause("compiling") or load(*args))
    fused, x = fuser.jit(lambda x: pause("tracing") or x * 0.5625 + len(stage)), normal(50)
    (thread := threading.Thread(target=fused, args=[x])).start()
    assert reached.wait(30)
    if not (child := os.fork()):
        try:
            threading.Timer(30, os._exit, [2]).start()
            os._exit(int(not np.array_equal(fused(x), x * 0.5625 + len(stage))))
        finally:
            os._exit(3)
    forked.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0
