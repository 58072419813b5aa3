#!/bin/bash
# Runs the built library under emulation, on processors that have none of its SIMD kernels.
set -euo pipefail
expected="y = -32 -64 -96 -128; row 2 = -24 -21 ...; by matmul.reference"

check() {
  found=$("$@")
  echo "$1: $found"
  [ "$found" = "$expected" ] || { echo "expected: $expected"; exit 1; }
}

check qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu cortex-a53 build/aarch64/quickstart
if [ "$(uname -m)" = x86_64 ]; then
  # qemu64 is the first x86-64, with no SSE4 or AVX. A wide instruction would raise SIGILL.
  check qemu-x86_64 -cpu qemu64 build/dev/quickstart
  qemu-x86_64 -cpu qemu64 build/dev/tests/abi_tests
fi
