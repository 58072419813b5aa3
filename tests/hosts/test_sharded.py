"""Two processes on loopback, started by torchrun."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import manual


def on_two_ranks(script):
    torchrun = Path(sys.executable).with_name("torchrun")
    meeting = ("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1")
    command = [torchrun, "--nproc-per-node=2", *meeting, script]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=300, check=False
    )


@pytest.fixture(scope="module")
def result():
    return on_two_ranks(Path(__file__).with_name("sharded_ranks.py"))


def test_the_manuals_example_runs(tmp_path):
    (tmp_path / "example.py").write_text(manual.example("sharding.md", "py"))
    result = on_two_ranks(tmp_path / "example.py")
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    "check", ["equal_results", "bytes_sent", "refusals", "many_tables", "a_subset_of_ranks"]
)
def test_both_ranks(result, check):
    for rank in (0, 1):
        assert f"check_{check} passed on rank {rank}" in result.stdout, result.stderr


def test_a_lost_rank_gives_an_error_and_not_a_hang(result):
    assert "check_losing_a_rank passed on rank 0" in result.stdout, result.stderr
    assert result.returncode == 0
