// Every way to read a step of a quantized matrix. The host picks one, and a kernel is compiled for
// each, so no loop asks what its format is.
#pragma once

#include <string_view>
#include <tuple>
#include <utility>

#include "kernels/gpu/readers/any_reader.h"
#include "kernels/gpu/readers/block_reader.h"
#include "kernels/gpu/readers/shuffled_codes.h"

namespace lowbit::gpu {

// read() fetches the same step of several rows, up to kRowsInFlight, before it waits for any. The
// step and the rows must exist. Columns past a row's end hold numbers that mean nothing.
template <class Reader>
concept StepReader = requires(const StepSource& source, const int64_t (&rows)[1],
                              typename Reader::Step (&steps)[1]) {
  { Reader::suits(source.matrix) } -> std::same_as<bool>;
  { Reader::kRowsInFlight } -> std::convertible_to<int>;
  {Reader::read(source, 0, rows, steps)};
};

template <class StepCodes>
using IntegerReader = ZeroPointReader<StoredCodes<StepCodes>>;
template <int Bits>
using ShuffledReader = ZeroPointReader<ShuffledCodes<Bits>>;
template <Order Ordering, int Groups = 1, Extent Usual = Extent::kAligned>
using E2m1Reader = ScaleReader<LevelStep<Elements::kE2m1, Ordering, Groups>, Usual>;
template <Elements Type>
using Fp8Reader = ScaleReader<Fp8Step<Type>>;

template <class... Reader>
using ReaderList = std::tuple<Reader*...>;

template <class... List>
using Joined = decltype(std::tuple_cat(List()...));

// A build for checks may have only the readers that are tuned first, which are one of each kind,
// and so compile in a fifth of the time. AnyReader takes the others' formats.
#ifdef LOWBIT_FEW_READERS
constexpr bool kHasEveryReader = false;
#else
constexpr bool kHasEveryReader = true;
#endif

template <bool IsWanted, class... Reader>
using ReadersIf = std::conditional_t<IsWanted, ReaderList<Reader...>, ReaderList<>>;

consteval bool has_block_reader(const SchemeRow& row) {
  const std::string_view name = row.name;
  return has_blocks(row.defaults) &&
         (kHasEveryReader || name == "q4_0" || name == "q4_k" || name == "q6_k");
}

template <size_t... Index>
Joined<ReadersIf<has_block_reader(kSchemes[Index]), BlockReader<Index>>...> block_readers(
    std::index_sequence<Index...> schemes);

// A matrix gets the first that suits it.
// clang-format off
using Readers = Joined<
    decltype(block_readers(std::make_index_sequence<kSchemeCount>())),
    ReaderList<
        IntegerReader<Codes<4>>,                                      // int4
        ShuffledReader<3>,                                            // torchao
        FusedReader<4, DType::kF16>,                                  // fbgemm
        QuotientReader<Codes<4, Order::kSwappedPairs>, DType::kF16>,  // deepspeed
        E2m1Reader<Order::kStream, 1, Extent::kWhole>,                // mx4 and mxfp4
        Fp8Reader<Elements::kE4m3>>,
    ReadersIf<kHasEveryReader,
        // intN, torchao and executorch
        IntegerReader<SignCodes>, IntegerReader<Codes<1>>, IntegerReader<Codes<2>>,
        IntegerReader<Codes<3>>, IntegerReader<Codes<5>>, IntegerReader<Codes<6>>,
        IntegerReader<Codes<7>>, IntegerReader<Codes<8>>,
        IntegerReader<Codes<4, Order::kHalves>>, IntegerReader<Codes<4, Order::kSwappedPairs>>,
        ShuffledReader<1>, ShuffledReader<2>, ShuffledReader<5>, ShuffledReader<6>,
        ShuffledReader<7>,
        // fbgemm
        FusedReader<2, DType::kF16>, FusedReader<8, DType::kF16>, FusedReader<8, DType::kF32>,
        // deepspeed
        QuotientReader<Codes<4, Order::kSwappedPairs>, DType::kBF16>,
        QuotientReader<Codes<8>, DType::kF16>, QuotientReader<Codes<8>, DType::kBF16>,
        // nvfp4 and nf4
        E2m1Reader<Order::kStream, 2>, ScaleReader<LevelStep<Elements::kNf4, Order::kSwappedPairs>>,
        Fp8Reader<Elements::kE4m3Fnuz>, Fp8Reader<Elements::kE5m2>,
        // prepacked
        IntegerReader<Codes<4, Order::kSlab>>, IntegerReader<Codes<8, Order::kSlab>>,
        E2m1Reader<Order::kSlab>>,
    ReaderList<AnyReader>>;
// clang-format on

constexpr int kReaderCount = std::tuple_size_v<Readers>;
static_assert(kReaderCount <= 64, "a lookup keeps a set of them in one word");
constexpr int kAnyReader = kReaderCount - 1;

template <size_t Index>
using ReaderAt = std::remove_pointer_t<std::tuple_element_t<Index, Readers>>;

// Enqueues Body<the source's reader>, which has the members of `Arguments` and no others.
template <template <class> class Body, class Arguments>
void run_with_reader(Queue& queue, int reader, const Arguments& arguments, int64_t blocks,
                     int shared_bytes = 0) {
  [&]<size_t... Index>(std::index_sequence<Index...>) {
    using Run = void (*)(Queue&, const Arguments&, int64_t, int);
    constexpr Run kRuns[] = {[](Queue& on, const Arguments& given, int64_t count, int bytes) {
      on.run(Body<ReaderAt<Index>>{given}, count, bytes);
    }...};
    kRuns[reader](queue, arguments, blocks, shared_bytes);
  }
  (std::make_index_sequence<kReaderCount>());
}

// For a kernel that keeps a reader's steps together with 32 floats or more. Steps of a byte for
// each code need more registers than four blocks would leave them, and AnyReader's more again.
template <class Reader>
constexpr int resident_blocks_with() {
  return Reader::kRowsInFlight == 1 ? 2 : sizeof(typename Reader::Step) > kCols ? 3 : 4;
}

// For the host, which sizes a grid by it.
inline int rows_in_flight(const StepSource& source) {
  return [&]<size_t... Index>(std::index_sequence<Index...>) {
    constexpr int kRows[] = {ReaderAt<Index>::kRowsInFlight...};
    return kRows[source.reader];
  }
  (std::make_index_sequence<kReaderCount>());
}

// For a kernel that is too large to compile for each reader. It finds the reader by bisection.
template <int First = 0, int End = kReaderCount>
LOWBIT_DEVICE void decode_step(const StepSource& source, int64_t row, int step, Values& values) {
  constexpr int kMiddle = (First + End) / 2;
  if constexpr (End - First > 1) {
    if (source.reader < kMiddle) return decode_step<First, kMiddle>(source, row, step, values);
    decode_step<kMiddle, End>(source, row, step, values);
  } else {
    typename ReaderAt<First>::Step steps[1];
    ReaderAt<First>::read(source, step, {row}, steps);
    LOWBIT_UNROLL
    for (int col = 0; col < kCols; ++col) values[col] = steps[0].value(col);
  }
}

// The whole block calls this before it takes any number from a LevelStep. It ends with a barrier.
LOWBIT_DEVICE void share_levels(const Format& format) {
  const int code = thread_index();
  if (code < kLevelCount && has_levels(format)) {
    const float element = levels_of(format.elements).of[code];
    shared_levels().operands[code] = uint8_t(int(element));
    const float level = element * (format.scales == Scales::kE4m3 ? 0.5F : 1);
    // OCP's formats, which have planes of scales, have a -0. Elsewhere E2M1's code 8 is +0.
    const bool has_negative_zero =
        format.elements == Elements::kE2m1 && format.param_place == ParamPlace::kPlanes;
    shared_levels().values[code] = has_negative_zero && code == kLevelCount / 2 ? -0.0F : level;
  }
  barrier();
}

}  // namespace lowbit::gpu
