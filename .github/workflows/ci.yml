name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-latest
    container: debian:12 # the Makefile installs what it needs by Debian's names
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        # The rest of `make check-all` needs the CUDA toolkit, or more disk than a public runner has.
        target: [test, sanitize, tsan, arm, platforms]
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends bzip2 ca-certificates curl git make
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        if: contains(fromJSON('["arm", "platforms"]'), matrix.target)
      - run: make ${{ matrix.target }}
