// From a format to its scalar codec. This is the one list of the scalar codecs.
#pragma once

#include "kernels/formats/built.h"
#include "kernels/formats/codecs/deepspeed.h"
#include "kernels/formats/codecs/executorch.h"
#include "kernels/formats/codecs/fbgemm.h"
#include "kernels/formats/codecs/fp8.h"
#include "kernels/formats/codecs/gguf.h"
#include "kernels/formats/codecs/int.h"
#include "kernels/formats/codecs/mx4.h"
#include "kernels/formats/codecs/nf4.h"
#include "kernels/formats/codecs/ocp.h"
#include "kernels/formats/codecs/torchao.h"
#include "kernels/formats/tiles.h"

namespace lowbit {

template <ScalarCodec Codec>
struct CodecTag {
  using Type = Codec;
};

// Calls visit(CodecTag<Codec>) with the codec of a format's source layout.
template <class Visit>
LOWBIT_VISITING decltype(auto) with_source_codec(const Format& format, Visit visit) {
  switch (format.layout) {
    case Layout::kInt:
      if constexpr (kHasLayout<Layout::kInt>) return visit(CodecTag<IntCodec>{});
      break;
    case Layout::kTorchao:
      if constexpr (kHasLayout<Layout::kTorchao>) return visit(CodecTag<TorchaoCodec>{});
      break;
    case Layout::kFbgemm:
      if constexpr (kHasLayout<Layout::kFbgemm>) return visit(CodecTag<FbgemmCodec>{});
      break;
    case Layout::kDeepspeed:
      if constexpr (kHasLayout<Layout::kDeepspeed>) return visit(CodecTag<DeepspeedCodec>{});
      break;
    case Layout::kMx4:
      if constexpr (kHasLayout<Layout::kMx4>) return visit(CodecTag<Mx4Codec>{});
      break;
    case Layout::kFp8:
      if constexpr (kHasLayout<Layout::kFp8>) return visit(CodecTag<Fp8Codec>{});
      break;
    case Layout::kExecutorch:
      if constexpr (kHasLayout<Layout::kExecutorch>) return visit(CodecTag<ExecutorchCodec>{});
      break;
    case Layout::kOcp:
      if constexpr (kHasLayout<Layout::kOcp>) return visit(CodecTag<OcpCodec>{});
      break;
    case Layout::kGguf:
      if constexpr (kHasLayout<Layout::kGguf>) return visit(CodecTag<GgufCodec>{});
      break;
    case Layout::kNf4:
      if constexpr (kHasLayout<Layout::kNf4>) return visit(CodecTag<Nf4Codec>{});
      break;
  }
  LOWBIT_UNREACHABLE();
}

// The same for a matrix that may be in tiles.
template <class Visit>
LOWBIT_VISITING auto with_codec(const Matrix& matrix, Visit visit) {
  return with_source_codec(matrix.format, [&]<class Codec>(CodecTag<Codec> tag) {
    return is_tiled(matrix) ? visit(CodecTag<Tiled<Codec>>{}) : visit(tag);
  });
}

}  // namespace lowbit
