"""Runs `lowbit tune` with these arguments, and then has the device load the table that it wrote.

It calls the command's module, since the `lowbit` command as a whole also needs the packages that
read models, which a machine with no network may lack.
"""

import argparse

import lowbit
from lowbit.cli import tune


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    tune.add_arguments(parser)
    options = parser.parse_args()
    tune.run(options)
    lowbit.load_tuning(options.output, options.device)
    print(f"{lowbit.device_name(options.device)} takes the table.")


if __name__ == "__main__":
    main()
