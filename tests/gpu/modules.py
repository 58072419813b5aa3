"""The modules under test: the folder that LOWBIT_GPU_BUILD names, and what CMake built there."""

import os
import re
from pathlib import Path

BUILD = Path(os.environ.get("LOWBIT_GPU_BUILD", "build/gpu")).resolve()
OPTIONS = dict(re.findall(r"^(LOWBIT_\w+):\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text(), re.M))
NVIDIA = [f"sm_{number}" for number in OPTIONS["LOWBIT_CUDA_ARCHITECTURES"].split(";")]
AMD = OPTIONS["LOWBIT_ROCM_ARCHITECTURES"].split(";")
HAS_EVERY_READER = OPTIONS["LOWBIT_FEW_READERS"] == "OFF"
