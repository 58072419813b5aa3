"""Running the `lowbit` command as a user does."""

import subprocess
import sys


def command(*arguments, **options):
    words = [sys.executable, "-m", "lowbit", *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, check=False, **options)


def output_of(*arguments):
    result = command(*arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def assert_refused(cause, *arguments, **options):
    result = command(*arguments, **options)
    assert result.returncode == 1
    assert cause in result.stderr
    assert result.stderr.count("\n") == 1, result.stderr
