// From a layout to its scalar codec.
#pragma once

#include "kernels/codec/deepspeed.h"
#include "kernels/codec/fbgemm.h"
#include "kernels/codec/fp8.h"
#include "kernels/codec/int.h"
#include "kernels/codec/mx4.h"
#include "kernels/codec/torchao.h"
#include "kernels/codec/u4_tiles.h"

namespace lowbit {

template <class Codec>
struct CodecTag {
  using Type = Codec;
};

// Calls visit(CodecTag<Codec>) for a layout that callers can see, and that quantize can write.
template <class Visit>
LOWBIT_INLINE auto with_public_codec(Layout layout, Visit visit) {
  switch (layout) {
    case Layout::kTorchao: return visit(CodecTag<TorchaoCodec>{});
    case Layout::kFbgemm: return visit(CodecTag<FbgemmCodec>{});
    case Layout::kDeepspeed: return visit(CodecTag<DeepspeedCodec>{});
    case Layout::kMx4: return visit(CodecTag<Mx4Codec>{});
    case Layout::kFp8: return visit(CodecTag<Fp8Codec>{});
    default: return visit(CodecTag<IntCodec>{});
  }
}

// The same, for any layout.
template <class Visit>
LOWBIT_INLINE auto with_codec(Layout layout, Visit visit) {
  if (layout == Layout::kU4Tiles) return visit(CodecTag<U4TilesCodec>{});
  return with_public_codec(layout, visit);
}

}  // namespace lowbit
