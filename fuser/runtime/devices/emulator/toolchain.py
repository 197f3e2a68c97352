"""The host's C++ compiler, and the checking runtime that it builds once."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fuser.errors import DeviceError

NATIVE = Path(__file__).parent / "native"
_CURE = "set CXX to g++ or clang++, or run: pip install 'fuser[emulator]'"
_COMMON = "-std=c++17 -fPIC -fvisibility=hidden -fno-exceptions -fno-rtti -fno-omit-frame-pointer -fno-stack-protector"
_building = threading.Lock()


@dataclass(frozen=True)
class Toolchain:
    command: tuple[str, ...]
    clang: bool
    poisons: bool  # whether it can fill unwritten locals with a pattern
    runtime: bytes  # an object file

    def run(self, arguments: Sequence[str], folder: Path, what: str) -> None:
        _run([*self.command, *_COMMON.split(), *arguments], folder, what)


def find_toolchain() -> Toolchain:
    """The compiler that the environment names now."""
    with _building:
        return _prepare(_command(), _cache_folder())


def _command() -> tuple[str, ...]:
    try:
        words = shlex.split(os.environ.get("CXX", ""))
    except ValueError as error:
        raise DeviceError(f"CXX is not a command ({error}); {_CURE}") from None
    if words:
        if not (path := shutil.which(words[0])):
            raise DeviceError(f"CXX names {words[0]!r}, which is not a program; {_CURE}")
        return (str(Path(path).absolute()), *words[1:])
    for name in ("c++", "g++", "clang++"):
        if path := shutil.which(name):
            return (str(Path(path).absolute()),)
    if (spec := importlib.util.find_spec("ziglang")) and spec.origin:
        # The binary starts faster than `python -m ziglang`. With a target it uses its own headers, not the system's.
        machine = platform.machine().replace("arm64", "aarch64")
        system = "macos" if sys.platform == "darwin" else "linux-gnu" if platform.libc_ver()[0] else "linux-musl"
        return (str(Path(spec.origin).with_name("zig")), "c++", "-target", f"{machine}-{system}")
    raise DeviceError(f"the emulator needs a C++ compiler and found none; {_CURE}")


def _run(command: Sequence[str], folder: Path, what: str) -> str:
    # zig would otherwise keep every kernel in a cache that nothing empties.
    scratch = dict.fromkeys(("ZIG_LOCAL_CACHE_DIR", "ZIG_GLOBAL_CACHE_DIR", "TMPDIR"), str(folder))
    try:
        done = subprocess.run(
            command, cwd=folder, env=os.environ | scratch, stdin=subprocess.DEVNULL, capture_output=True, check=False
        )
    except OSError as error:
        raise DeviceError(f"{command[0]} does not start ({error}); {_CURE}") from None
    if done.returncode:
        raise DeviceError(f"{command[0]} failed to {what}:\n{done.stderr.decode(errors='replace')[:4000]}")
    return done.stdout.decode(errors="replace")


@functools.cache
def _prepare(command: tuple[str, ...], cache: Path | None) -> Toolchain:
    with tempfile.TemporaryDirectory(prefix="fuser-") as name:
        folder = Path(name)
        version = _run([*command, "--version"], folder, f"give its version; {_CURE}")
        clang = "clang" in version
        poisons = clang or int(_run([*command, "-dumpversion"], folder, "give its version").split(".")[0]) >= 12
        build = [*command, *_COMMON.split(), "-O2", "-g0", "-w", "-U_FORTIFY_SOURCE", "-c"]
        sources = [path.read_bytes() for path in sorted(NATIVE.iterdir())]
        key = hashlib.sha256(repr((build, version, platform.machine(), sources)).encode()).hexdigest()
        entry = cache / f"runtime-{key[:32]}" if cache else None
        if not (entry and (runtime := _read(entry))):
            _run([*build, str(NATIVE / "runtime.cpp"), "-o", "runtime.o"], folder, "build the emulator's runtime")
            runtime = (folder / "runtime.o").read_bytes()
            if entry:
                _write(entry, runtime)
    return Toolchain(command, clang, poisons, runtime)


def _cache_folder() -> Path | None:
    if chosen := os.environ.get("FUSER_CACHE_DIR"):
        return Path(chosen) / "emulator"
    try:
        default = Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")
    except RuntimeError:
        return None
    return Path(os.environ.get("XDG_CACHE_HOME") or default) / "fuser" / "emulator"


def _read(entry: Path) -> bytes:
    """The entry's contents, or nothing if it is missing or damaged, or if another user could have written it."""
    try:
        with entry.open("rb") as file:
            status = os.fstat(file.fileno())
            digest, contents = file.read(32), file.read()
    except OSError:
        return b""
    private = status.st_uid == os.getuid() and not status.st_mode & 0o022
    return contents if private and hashlib.sha256(contents).digest() == digest else b""


def _write(entry: Path, contents: bytes) -> None:
    # The cache only saves time, so a failure to fill it is no error.
    with contextlib.suppress(OSError):
        entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=entry.parent) as folder:
            draft = Path(folder) / entry.name
            draft.touch(mode=0o600)
            draft.write_bytes(hashlib.sha256(contents).digest() + contents)
            draft.replace(entry)
