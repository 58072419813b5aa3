// What the kernels that all chips share need to know of the chip that a shim module stands for.
#include "tests/simt/platform.h"

namespace lowbit::gpu {

const bool kWidensE4m3 = kMultipliesE4m3;
const bool kWidensE4m3Fnuz = kMultipliesE4m3Fnuz;
const bool kRoundsE4m3 = kMultipliesE4m3;
const int kLaunchedWave = kWave;
const int kSharedBytesLimit = (kChip == 89 ? 99 : 64) << 10;

}  // namespace lowbit::gpu
