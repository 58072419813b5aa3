"""What a program can see of lowbit, as lines of text. A release's lines must all stay true."""

import argparse
import inspect
import re
import subprocess

import lowbit
from lowbit import _tensor, cli

FORMAT_NAMES = """
    int1 int2 int3 int4 int5 int6 int7 int8 int4:group=row,zeros=yes,scale=bf16
    int3:group=24,scale=f32 torchao torchao:bits=3,group=32,zeros=no fbgemm fbgemm:bits=8
    fbgemm:bits=8,params=front,align=16,code_align=4 fbgemm:bits=2,scale=f32 deepspeed
    deepspeed:bits=4,group=2,axis=0,scale=bf16 executorch executorch:bits=4,group=32,zeros=yes
    executorch:signed=no,zeros=yes,scale=f16 executorch:bits=2 mx4 mx4:group=6 fp8_e4m3
    fp8_e4m3:group=128 fp8_e4m3fnuz:group=tensor fp8_e5m2:group=128x128 mxfp4 mxfp4:swizzled=yes
    mxfp8_e4m3 mxfp8_e5m2 nvfp4 q4_0 q4_1 q5_0 q8_0 q4_k q5_k q6_k gguf_mxfp4
    q5_1 q2_k q3_k iq4_nl iq4_xs tq2_0 nf4 nf4:group=32
""".split()  # noqa: SIM905


def output_of(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def symbols(library):
    listing = output_of("nm", "-D", "--defined-only", "--with-symbol-versions", library)
    return [line.split()[2] for line in listing.splitlines() if line.split()[1] == "T"]


def constants(header):
    code = output_of("cc", "-E", "-P", header)
    return [" = ".join(pair) for pair in re.findall(r"(LOWBIT_\w+) = (-?\d+)", code)]


def _parameters(name, function):
    named = [
        p for p in inspect.signature(function).parameters.values() if p.kind is not p.VAR_KEYWORD
    ]
    for place, parameter in enumerate(named):
        where = f" at {place}" if parameter.kind is not parameter.KEYWORD_ONLY else ""
        yield f"{name} takes {parameter.name}{where}"
        if parameter.default is not parameter.empty:
            yield f"{name} takes {parameter.name}{where} = {parameter.default!r}"
    # A parameter may gain a default, so it also needs no more than any longer list.
    optional = [p for p in named if p.default is not p.empty]
    for given in range(len(optional) + 1):
        enough = [p.name for p in named if p not in optional[given:]]
        yield f"{name} needs only ({', '.join(enough)})"


def python(package, members):
    """`members` has those that are public of each class."""
    for name in package.__all__:
        value, full = getattr(package, name), f"{package.__name__}.{name}"
        if not inspect.isclass(value):
            yield from _parameters(full, value)
            continue
        for member in members[name]:
            found = getattr(value, member)
            yield from (
                _parameters(f"{full}.{member}", found) if callable(found) else [f"{full}.{member}"]
            )


def commands():
    (choices,) = (
        a.choices for a in cli._parser()._actions if isinstance(a, argparse._SubParsersAction)
    )
    for name, command in choices.items():
        for action in command._actions:
            for flag in action.option_strings or [action.dest]:
                yield f"lowbit {name} {flag}"
                yield from (f"lowbit {name} {flag} {word}" for word in action.choices or ())


def core(library, header):
    members = {
        "DeviceArray": ("address", "device", "dtype", "numpy", "shape"),
        "Error": ("__init__",),
        "FactoredHessian": ("__init__",),
        "TableSet": ("__init__",),
        "Tensor": "data device format nbytes prepacked scales shape tensor_scale to zeros".split(),  # noqa: SIM905
    }
    return {
        "symbols": symbols(library) + symbols(library.with_name("liblowbit_checkpoint.so")),
        "constants": constants(header),
        "formats": [f"{name} is {_tensor.full_name(name, (0, 0))}" for name in FORMAT_NAMES],
        "python": list(python(lowbit, members)),
        "commands": list(commands()),
    }


def of_torch():
    """With the operators' schemas, which an exported program holds."""
    import torch

    import lowbit.torch

    members = dict.fromkeys(("Embedding", "EmbeddingBag", "Linear"), ("__init__", "forward"))
    members["TableBatchedEmbeddingBags"] = ("__init__", "forward", "from_fbgemm")
    members["QuantizedWeight"] = ("__init__",)
    members["ShardedTable"] = ("__init__", "embedding", "embedding_bag", "close")
    operators = (
        getattr(torch.ops.lowbit, name)
        for name in ("embedding", "embedding_bag", "linear", "grouped_linear")
    )
    layer = lowbit.torch.Linear(lowbit.quantize(torch.ones(1, 32), "int4:zeros=yes"), torch.ones(1))
    return [
        *python(lowbit.torch, members),
        *(str(overload._schema) for op in operators for overload in (op.default, op.out)),
        *(f"a state_dict has {key}" for key in layer.state_dict()),
    ]


def describe_abi(library, header, path):
    private = ("--headers-dir", header.parent, "--drop-private-types", "--exported-interfaces-only")
    local = ("--no-corpus-path", "--no-comp-dir-path", "--no-show-locs", "--no-elf-needed")
    output_of("abidw", *private, *local, "--no-architecture", "--out-file", path, library)
