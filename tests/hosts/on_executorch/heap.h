// This program's heap, which counts.
#pragma once

#include <cstdint>

// How many blocks any thread has taken so far, by malloc, operator new or their kin.
int64_t heap_allocations();
