"""Each way to install lowbit, and each language's example against what is installed."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "bindings/examples"
QUICKSTART_SAYS = "y = -32 -64 -96 -128; row 2 = -24 -21 ..."
OTHERS_SAY = "y = -16 -32 -48 -64; row 2 = -24 -21 ...\n"


def run(*command, cwd=None, **variables):
    environment = {**os.environ, **{name: str(value) for name, value in variables.items()}}
    result = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def prefix(build, tmp_path_factory):
    """Moved after installing, so that no path may have been written down."""
    first = tmp_path_factory.mktemp("installed") / "first"
    run("cmake", "--install", build, "--prefix", first, "--strip")
    return first.rename(first.with_name("moved"))


@pytest.fixture(scope="module")
def lib(prefix):
    return next(prefix.rglob("liblowbit.a")).parent


def flags(lib, *options):
    return shlex.split(run("pkg-config", *options, "lowbit", PKG_CONFIG_PATH=lib / "pkgconfig"))


def test_the_library_is_versioned(lib):
    (version,) = flags(lib, "--modversion")
    assert (lib / "liblowbit.so").resolve().name == f"liblowbit.so.{version}"
    assert "soname: [liblowbit.so.0]" in run("readelf", "-d", lib / "liblowbit.so")


def test_the_library_is_under_5_mb(lib):
    assert (lib / "liblowbit.so").stat().st_size < 5e6


def check_consumer(folder, *options, **variables):
    run("cmake", "-S", Path(__file__).with_name("consumer"), "-B", folder, "-G", "Ninja", *options)
    run("cmake", "--build", folder, **variables)
    for kind in ("lowbit", "static"):
        assert run(folder / f"with_{kind}").startswith(QUICKSTART_SAYS)
    assert "liblowbit" not in run("readelf", "-d", folder / "with_static")


def test_find_package(prefix, tmp_path):
    check_consumer(tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")


def test_add_subdirectory_builds_no_tests():
    # As deep in the checkout as the other builds, and with their flags, so that ccache serves it.
    folder = ROOT / "build/consumer"
    shutil.rmtree(folder, ignore_errors=True)
    check_consumer(folder, f"-DCHECKOUT={ROOT}", "-DCMAKE_BUILD_TYPE=Release", "-DLOWBIT_WERROR=ON")
    assert "Total Tests: 0" in run("ctest", "--test-dir", folder, "-N")
    assert "_tests" not in run("ninja", "-C", folder, "-t", "targets", "all")


def test_pkg_config(lib, tmp_path):
    run("cc", EXAMPLES / "quickstart.c", *flags(lib, "--cflags", "--libs"), cwd=tmp_path)
    assert run(tmp_path / "a.out", LD_LIBRARY_PATH=lib).startswith(QUICKSTART_SAYS)
    run(
        "cc",
        "-static",
        EXAMPLES / "quickstart.c",
        *flags(lib, "--static", "--cflags", "--libs"),
        cwd=tmp_path,
    )
    assert run(tmp_path / "a.out").startswith(QUICKSTART_SAYS)


def test_cpp(lib, tmp_path):
    strict = ("-std=c++17", "-Wall", "-Wextra", "-Wpedantic", "-Werror")
    run(
        "c++",
        *strict,
        EXAMPLES / "raii.cpp",
        *flags(lib, "--cflags"),
        lib / "liblowbit.a",
        "-pthread",
        "-ldl",
        cwd=tmp_path,
    )
    assert run(tmp_path / "a.out") == OTHERS_SAY


def test_c_by_dlopen(lib, tmp_path):
    run(
        "cc",
        "-Wall",
        "-Werror",
        EXAMPLES / "dlopen.c",
        *flags(lib, "--cflags"),
        "-ldl",
        cwd=tmp_path,
    )
    assert run(tmp_path / "a.out", lib / "liblowbit.so.0") == OTHERS_SAY


def test_cffi(prefix, lib):
    header = prefix / "include/lowbit/lowbit.h"
    assert (
        run(sys.executable, EXAMPLES / "with_cffi.py", header, lib / "liblowbit.so") == OTHERS_SAY
    )


def test_rust(lib, tmp_path):
    run("rustc", "--edition=2021", "-Dwarnings", EXAMPLES / "from_rust.rs", "-L", lib, cwd=tmp_path)
    assert run(tmp_path / "from_rust", LD_LIBRARY_PATH=lib) == OTHERS_SAY


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip_installs_the_command(source, tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    pip = (sys.executable, "-m", "pip", "--python", python, "install", "--no-compile")
    if source == "wheel":
        run(*pip, f"{next((ROOT / 'build/dist').glob('*.whl'))}[cli]", cwd=tmp_path)
    else:
        # The settings only let ccache serve it.
        settings = (
            "--config-settings=build-dir=build/wheel",
            "--config-settings=cmake.define.LOWBIT_WERROR=ON",
        )
        folders = {"TMPDIR": tmp_path, "CCACHE_BASEDIR": tmp_path}
        run(*pip, *settings, f"git+file://{ROOT}", cwd=tmp_path, **folders)
        # Older pips take no extras with a local URL.
        run(*pip, "lowbit[cli]", cwd=tmp_path)
    save_file(
        {"w": np.random.default_rng(0).standard_normal((32, 256), np.float32)},
        tmp_path / "m.safetensors",
    )
    report = json.loads(
        run(tmp_path / "venv/bin/lowbit", "compare", "m.safetensors", "--json", cwd=tmp_path)
    )
    assert all(0 < row["relative_rms_error"] < 1 for row in report["formats"])
    assert not list((tmp_path / "venv").glob("lib/*/site-packages/torch"))
