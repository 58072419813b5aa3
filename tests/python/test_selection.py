"""Tuning tables, `lowbit tune`, and the kernels that are chosen."""

import zlib
from pathlib import Path

import pytest

import lowbit
from helpers import assert_product, normal
from lowbit.cli import main

ENTRY = "matmul int4:group=32 prepacked int8 16 64 256 matmul.reference measured"


@pytest.fixture(autouse=True)
def no_table_afterwards():
    yield
    lowbit.load_tuning(None)


def table(*entries, version=1, device=None):
    lines = [f"lowbit-tuning {version}", f"device {device or lowbit.device_name()}", *entries]
    body = "".join(f"{line}\n" for line in lines).encode()
    return body + b"end %08x\n" % zlib.crc32(body)


def chosen(m=16, n=64, format="int4:group=32", activations="int8", prepack=lowbit.prepack):
    q = prepack(lowbit.quantize(normal(n, 256), format))
    with lowbit.trace() as kernels:
        lowbit.matmul(normal(m, 256), q, activations)
    return kernels[0]


@pytest.fixture
def simd():
    if lowbit.device_name().endswith("scalar"):
        pytest.skip("this CPU has only the reference kernels")


@pytest.mark.parametrize(
    "saved",
    [
        bytes,
        lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n") + b"\r\n",
        lambda text: b"\n " + text.replace(b"\n", b" \t\n\n").replace(b" plain", b"  plain"),
        lambda text: text.replace(b"\n", b"\r").rstrip(),
        lambda text: text.decode().encode("utf-16"),
    ],
)
def test_an_entry_decides_its_own_case_and_no_other(tmp_path, simd, saved):
    (tmp_path / "t").write_bytes(saved(table(ENTRY)))
    lowbit.load_tuning(tmp_path / "t")
    lowbit.set_num_threads(0)
    assert chosen(5) == chosen(16) == "matmul.reference"
    others = [{"m": 4}, {"m": 17}, {"n": 48}, {"format": "int4"}, {"activations": "float"}]
    for other in (*others, {"prepack": lambda q: q}):
        assert chosen(**other) != "matmul.reference"
    lowbit.load_tuning(None)
    assert chosen() != "matmul.reference"


def test_the_environment_names_a_table(tmp_path, configure, capfd):
    (tmp_path / "t").write_bytes(table(ENTRY))
    configure(LOWBIT_TUNING_TABLE=str(tmp_path / "t"), LOWBIT_VERBOSE="1")
    assert chosen() == "matmul.reference"
    assert "chosen by the tuning table" in capfd.readouterr().err
    with pytest.raises(lowbit.Error, match="cannot be read: No such file"):
        configure(LOWBIT_TUNING_TABLE=str(tmp_path / "absent"))


def test_an_entry_that_cannot_run_gives_way_to_the_cost_rule(tmp_path, simd):
    expected = chosen()
    for_fp8 = next(name for name in lowbit.kernels() if name.startswith("matmul.fp8_rows."))
    (tmp_path / "t").write_bytes(table(ENTRY.replace("matmul.reference", for_fp8)))
    lowbit.load_tuning(tmp_path / "t")
    assert chosen() == expected


BAD_TABLES = {
    "is no tuning table": lambda: b"",
    "does not start with": lambda: b'{"tuning": []}',
    "cut short": lambda: table(ENTRY)[:-20],
    "damaged": lambda: table(ENTRY).replace(b"64", b"65"),
    "has version 2": lambda: table(ENTRY, version=2),
    'is for "Other-1-1 avx2", but this device is': lambda: table(ENTRY, device="Other-1-1 avx2"),
    "line 4 .* no kernel .matmul.new.": lambda: table(ENTRY, ENTRY.replace("reference", "new")),
    "line 3 .* unknown format": lambda: table(ENTRY.replace("int4", "int9")),
    "not a bucket of M": lambda: table(ENTRY.replace("16", "15")),
    "not a size for K": lambda: table(ENTRY.replace("256", "9" * 30)),
    "goes on with": lambda: table(f"{ENTRY} more"),
    "larger than the limit": lambda: table(*[ENTRY] * 20_000),
}


@pytest.mark.parametrize("cause", BAD_TABLES)
def test_a_bad_table_is_refused_and_the_good_one_stays(tmp_path, cause):
    (tmp_path / "good").write_bytes(table(ENTRY))
    (tmp_path / "bad").write_bytes(BAD_TABLES[cause]())
    lowbit.load_tuning(tmp_path / "good")
    with pytest.raises(lowbit.Error, match=cause):
        lowbit.load_tuning(tmp_path / "bad")
    assert chosen() == "matmul.reference"


def test_the_compiled_in_tables_are_sound(tmp_path, simd):
    paths = list((Path(__file__).parents[2] / "src/registry/tables").glob("*.txt"))
    assert paths
    for path in paths:
        body, checksum = path.read_bytes().rsplit(b"end ", 1)
        assert zlib.crc32(body) == int(checksum, 16)
        entries = body.decode().splitlines()[2:]
        if entries[0].split()[-2] in lowbit.kernels():
            (tmp_path / "t").write_bytes(table(*entries))
            lowbit.load_tuning(tmp_path / "t")


def test_tune_writes_a_table_that_is_then_followed(tmp_path, capsys):
    path = tmp_path / "table.txt"
    main(["tune", "-o", str(path), "--shape", "64x256", "--seconds", "0"])
    assert str(path) in capsys.readouterr().out
    entries = [line.split() for line in path.read_text().splitlines()[2:-1]]
    assert len(entries) == 2 * 7
    lowbit.load_tuning(path)
    for _, format, _, activations, bucket, _, _, kernel, _ in entries:
        assert chosen(999 if bucket == "more" else int(bucket), 64, format, activations) == kernel


def test_a_failed_tune_leaves_the_older_table(tmp_path):
    path = tmp_path / "table.txt"
    path.write_text("older")
    with pytest.raises(SystemExit, match="fp8 activations take"):
        main(["tune", "-o", str(path), "--shape", "64x256", "--activations", "fp8"])
    assert [file.read_text() for file in tmp_path.iterdir()] == ["older"]


def test_x_quantized_once_reaches_the_integer_kernels(simd):
    x = lowbit.quantize(normal(5, 256), "int8:group=32,scale=f32")
    for seed, format in enumerate(("int4:group=32", "mx4", "int8")):
        q = lowbit.prepack(lowbit.quantize(normal(64, 256, seed=seed), format))
        with lowbit.trace() as kernels:
            y = lowbit.matmul(x, q)
        assert kernels[0].startswith("matmul.i8_")
        assert_product(y, lowbit.dequantize(x), lowbit.dequantize(q))
