"""The cache as separate programs meet it, and ir-cache."""

import os
import platform
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import kiln
import numpy as np
import pytest
from kiln_tools import BIN, run, tool

BASELINE = platform.machine().replace("_", "-")


@pytest.fixture
def adder(tmp_path):
    def write(amount):
        path = tmp_path / f"add{amount}.kiln"
        path.write_text(f"graph add(x: i64[]) {{\n  y = x + {amount}\n  return y\n}}\n")
        return path

    return write


def result(*source, **options):
    return int(tool("ir-run", *source, "--input", "x=100", **options).stdout.split()[-1])


def stats(*arguments):
    lines = tool("ir-cache", *(arguments or ["stats"])).stdout.splitlines()
    return dict(line.split(": ") for line in lines)


@pytest.mark.parametrize("arch, compiler", [("x86-64", "libkiln_clang"), ("sm_90", "libnvrtc")])
def test_a_second_process_hits_and_loads_no_compiler(adder, arch, compiler):
    traced = os.environ | {"LD_DEBUG": "files"}
    first, second = (tool("ir-compile", adder(1), "--arch", arch, env=traced) for _ in range(2))
    key = first.stdout.split()[0]
    assert first.stdout.startswith(f"{key} miss") and compiler in first.stderr
    assert second.stdout.startswith(f"{key} hit") and compiler not in second.stderr
    assert "libcuda.so" not in first.stderr
    assert stats()["entries"] == "1"


def test_modules_that_two_processes_cached_stay_apart_in_a_third(adder):
    for amount in (1, 2):
        tool("ir-compile", adder(amount), "--name", f"add{amount}")
    first, second = kiln.load(name="add1"), kiln.load(name="add2")
    assert (first(0), second(0), first(0)) == (1, 2, 1)


def test_an_entry_for_a_newer_processor_does_not_serve_an_older(adder, tmp_path):
    assert " miss " in tool("ir-compile", adder(1), "--arch", "x86-64-v3").stdout
    module = tmp_path / "old.kmod"
    assert " miss " in tool("ir-compile", adder(1), "--arch", BASELINE, "-o", module).stdout
    assert result(module) == 101


def test_a_truncated_binary_costs_a_compile(adder):
    assert result(adder(1)) == 101
    with closing(sqlite3.connect(os.environ["KILN_CACHE"])) as database, database:
        database.execute("UPDATE contents SET bytes = substr(bytes, 1, length(bytes) / 2)")
    assert result(adder(1)) == 101
    assert tool("ir-cache", "verify").stdout == "ok\n"


def test_64_processes_succeed_though_one_is_stopped_as_it_compiles(adder):
    command = [BIN / "tools/ir-run", adder(1), "--input", "x=100"]
    traced = os.environ | {"LD_DEBUG": "files"}
    with subprocess.Popen(command, env=traced, stderr=subprocess.PIPE, text=True) as stopped:
        try:
            assert any("libkiln_clang" in line for line in stopped.stderr)
            stopped.send_signal(signal.SIGSTOP)
            crowd = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(64)]
            assert [each.communicate()[0].split()[-1] for each in crowd] == [b"101"] * 64
        finally:
            stopped.kill()
    assert tool("ir-cache", "verify").stdout == "ok\n"


def test_a_truncated_cache_costs_a_compile(adder):
    assert result(adder(1)) == 101
    os.truncate(os.environ["KILN_CACHE"], 5000)
    assert "damaged" in tool("ir-cache", "verify", status=1).stderr
    assert result(adder(1)) == 101
    assert " hit " in tool("ir-compile", adder(1)).stdout


@pytest.mark.parametrize("page", [2, 3, 5])
def test_looking_at_a_damaged_cache_changes_nothing(adder, page):
    tool("ir-compile", adder(1), "--name", "one")
    cache = Path(os.environ["KILN_CACHE"])
    damaged = bytearray(cache.read_bytes())
    damaged[(page - 1) * 4096 : page * 4096] = bytes(4096)
    cache.write_bytes(damaged)
    files = set(cache.parent.iterdir())
    assert "named modules kept: 1)" in tool("ir-cache", "verify", status=1).stderr
    assert cache.read_bytes() == damaged and set(cache.parent.iterdir()) == files
    assert stats("clear")["named"] == "1"
    assert result("--name", "one") == 101


def test_nothing_writes_over_a_cache(adder, tmp_path):
    cache, link = Path(os.environ["KILN_CACHE"]), tmp_path / "y.npy"
    link.symlink_to(cache)
    tool("ir-compile", adder(1), "--name", "one")
    for name, *flags in [
        ("ir-compile", "-o", cache),
        ("ir-compile", "-o", link, "--cache", "off"),
        ("ir-run", "--random", "--output-dir", tmp_path),
    ]:
        assert "is a Kiln cache" in tool(name, adder(1), *flags, status=1).stderr
    with pytest.raises(OSError, match="is a Kiln cache"):
        kiln.jit(np.exp).save(cache, 1.0)
    assert result("--name", "one") == 101


@pytest.mark.parametrize("command", ["clear", "prune --max-size 1", "limit --max-size 1"])
def test_ir_cache_makes_room_on_a_full_disk(adder, tmp_path, command):
    own_mounts = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*own_mounts, "true"]).returncode:
        pytest.skip("needs mount namespaces")
    tool("ir-compile", adder(2))
    tool("ir-compile", adder(1), "--name", "one")
    (tmp_path / "disk").mkdir()
    script = f"""
        mount -t tmpfs -o size=1m none disk && cp "$KILN_CACHE" disk/cache.db
        export KILN_CACHE=disk/cache.db PATH=$0:$PATH
        ! cat /dev/zero >disk/filler && ! echo more >disk/note
        ir-cache {command} && echo more >disk/note && ir-cache verify
        ir-run --name one --input x=100"""
    lines = run(*own_mounts, "sh", "-ec", script, BIN / "tools", cwd=tmp_path).stdout.splitlines()
    assert lines[0] == "removed: 2" and lines[-2:] == ["ok", "y: i64[] = 101"]


@pytest.mark.parametrize("action", [lambda: kiln.load(name="one"), lambda: kiln.jit(np.sin)(1.0)])
def test_a_signal_ends_the_wait_for_a_lock(adder, action, capfd, request):
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGUSR1, before))
    tool("ir-compile", adder(1), "--name", "one")
    script = "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); c.execute('BEGIN EXCLUSIVE')"
    command = [sys.executable, "-uc", f"{script}; print(); input()", os.environ["KILN_CACHE"]]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGUSR1)).start()
        with pytest.raises(KeyboardInterrupt):
            action()
        holder.communicate(b"\n")
    assert "locked" not in capfd.readouterr().err


def test_a_tilde_is_the_home_folder(adder, tmp_path):
    home = tmp_path / "home"
    options = {"cwd": tmp_path, "env": os.environ | {"HOME": str(home), "KILN_CACHE": "~/a.db"}}
    tool("ir-compile", adder(1), "--name", "one", "--output=~/one.kmod", **options)
    tool("ir-compile", adder(1), "--cache", "~/b.db", **options)
    np.save(home / "x.npy", np.int64(5))
    flags = ["--cache", "off:ro=~/a.db", "--input", "x=~/x.npy", "--output-dir=~"]
    tool("ir-run", "--name", "one", *flags, **options)
    assert {path.name for path in home.iterdir()} == {"a.db", "b.db", "one.kmod", "x.npy", "y.npy"}
    assert np.load(home / "y.npy") == 6 and not (tmp_path / "~").exists()


def test_no_home_costs_a_warning(adder):
    ran = tool("ir-run", adder(1), "--input", "x=100", env={})
    assert ran.stdout.split()[-1] == "101"
    assert ran.stderr.count("warning") == 1


def test_the_log_says_why_a_lookup_missed(adder):
    tool("ir-compile", adder(1))
    log = tool("ir-compile", adder(1), "--relaxed", env=os.environ | {"KILN_LOG": "1"}).stderr
    assert 'not made with\n  relaxed: "on"\n' in log


def test_ir_cache_shrinks_the_cache_and_keeps_named_modules(adder):
    assert stats()["entries"] == stats("clear")["entries"] == "0"
    assert not Path(os.environ["KILN_CACHE"]).exists()
    tool("ir-compile", adder(1), "--name", "one")
    tool("ir-compile", adder(2), "--name", "two\x1b")
    listing = tool("ir-cache", "list").stdout
    assert f"add for {BASELINE}" in listing and 'named "one"' in listing and "\x1b" not in listing
    assert stats("prune", "--max-size", "1G")["removed"] == "0"
    assert stats("clear")["entries"] == "2"
    assert result("--name", "one") == 101
    assert stats("remove", "--name", "one")["named"] == "1"
    assert stats("clear", "--all")["entries"] == "0"
    stats("limit", "--max-size", "1.5MiB")
    assert stats()["limit"] == "1.5 MiB"


@pytest.mark.parametrize(
    "arguments", ["", "prune", "prune --max-size 1X", "prune --max-size=-1", "list --all", "drop"]
)
def test_ir_cache_refuses_bad_usage(arguments):
    tool("ir-cache", *arguments.split(), status=2)
