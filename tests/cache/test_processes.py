"""The cache as separate programs meet it, and ir-cache."""

import os
import signal
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import kiln
import pytest
from kiln_tools import BIN, tool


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
    assert " miss " in tool("ir-compile", adder(1), "--arch", "x86-64", "-o", module).stdout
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
    assert "add for x86-64" in listing and 'named "one"' in listing and "\x1b" not in listing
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
