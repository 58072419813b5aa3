// From a matrix to its scalar codec.
#pragma once

#include "kernels/codec/deepspeed.h"
#include "kernels/codec/fbgemm.h"
#include "kernels/codec/fp8.h"
#include "kernels/codec/int.h"
#include "kernels/codec/mx4.h"
#include "kernels/codec/tiles.h"
#include "kernels/codec/torchao.h"

namespace lowbit {

template <class Codec>
struct CodecTag {
  using Type = Codec;
};

// Calls visit(CodecTag<Codec>) for the layout that a format has when it is not prepacked.
template <class Visit>
LOWBIT_VISITING auto with_public_codec(const Format& format, Visit visit) {
  switch (format.scheme) {
    case Scheme::kInt: return visit(CodecTag<IntCodec>{});
    case Scheme::kTorchao: return visit(CodecTag<TorchaoCodec>{});
    case Scheme::kFbgemm: return visit(CodecTag<FbgemmCodec>{});
    case Scheme::kDeepspeed: return visit(CodecTag<DeepspeedCodec>{});
    case Scheme::kMx4: return visit(CodecTag<Mx4Codec>{});
    default: return visit(CodecTag<Fp8Codec>{});
  }
}

// The same, for any layout.
template <class Visit>
LOWBIT_VISITING auto with_codec(const Matrix& matrix, Visit visit) {
  return with_public_codec(matrix.format, [&]<class Codec>(CodecTag<Codec> tag) {
    if constexpr (requires { &Codec::params_at; }) {
      if (matrix.layout == Layout::kTiles) return visit(CodecTag<Tiled<Codec>>{});
    }
    return visit(tag);
  });
}

}  // namespace lowbit
