// Reads a row in place, a span at a time, in any dtype and at any alignment.
#pragma once

#include "cpu/simd/api.h"
#include "cpu/simd/floats.h"

namespace tokendraw::cpu::simd {
namespace {

static_assert(kChunksPerSpan == kChunk, "a span's maxima are one `Floats`");
static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a wide lane's low half must be its first");

template <Dtype kDtype>
struct Span {
  using Item = std::conditional_t<kDtype == Dtype::kF32, float, uint16_t>;
  static constexpr Item kMinusInfinity = kDtype == Dtype::kF32 ? -kInfinity : kDtype == Dtype::kF16 ? 0xfc00 : 0xff80;

  const Item* items;

  // For the first pass, which waits for memory. It is only a hint, so it is harmless past the row's end.
  void prefetch_beyond(int chunk) const {
    constexpr int kCacheLine = 64, kDistance = 2048;  // bytes; about what one core can have in flight
    const uintptr_t ahead = reinterpret_cast<uintptr_t>(items + chunk * kChunk) + kDistance;
    for (size_t i = 0; i < kChunk * sizeof(Item); i += kCacheLine) {
      __builtin_prefetch(reinterpret_cast<void*>(ahead + i));
    }
  }

  Floats load_chunk(int chunk) const {
    Floats x;
    for (int i = 0; i < kVectorsPerChunk; ++i) {
      const Item* from = items + chunk * kChunk + i * kLanes;
      if constexpr (kDtype == Dtype::kF32) x.at[i] = load(from);
      if constexpr (kDtype == Dtype::kF16) x.at[i] = Native::load_float16(from);
      if constexpr (kDtype == Dtype::kBF16) x.at[i] = Native::load_bfloat16(from);
    }
    return x;
  }

  // A word holds two bfloat16s, which are cheaper to part than to keep in order. So for that dtype, each two vectors
  // have the even and the odd tokens.
  Floats load_chunk_in_any_order(int chunk) const {
    if (kDtype != Dtype::kBF16) return load_chunk(chunk);
    Floats x;
    for (int i = 0; i < kVectorsPerChunk; i += 2) {
      const Uints words = load<Uints>(items + chunk * kChunk + i * kLanes);
      x.at[i] = Vector(words << 16), x.at[i + 1] = Vector(words & 0xffff0000);
    }
    return x;
  }

  // Of two such vectors: the sum for each even token and the next, in order.
  static Vector add_neighbours(Vector a, Vector b) {
    return kDtype == Dtype::kBF16 ? a + b : Native::pairwise(a, b, add);
  }
};

// A span that the row does not fill is read from a padded copy.
template <Dtype kDtype, class Visit>
void for_each_span_of(Tokens tokens, int begin, int end, Visit visit) {
  using Item = typename Span<kDtype>::Item;
  Item padded[kSpan];
  for (int index = begin; index < end; ++index) {
    const Item* items = static_cast<const Item*>(tokens.data) + index * kSpan;
    const int count = tokens.count - index * kSpan;
    if (count < kSpan) {
      for (int i = count; i < kSpan; ++i) padded[i] = Span<kDtype>::kMinusInfinity;
      memcpy(padded, items, count * sizeof(Item));
    }
    visit(Span<kDtype>{count < kSpan ? padded : items}, index);
  }
}

// Calls `visit(span, index)` for the indices from `begin` up to `end`.
template <class Visit>
void for_each_span(Tokens tokens, int begin, int end, Visit visit) {
  if (tokens.dtype == Dtype::kF32) for_each_span_of<Dtype::kF32>(tokens, begin, end, visit);
  if (tokens.dtype == Dtype::kF16) for_each_span_of<Dtype::kF16>(tokens, begin, end, visit);
  if (tokens.dtype == Dtype::kBF16) for_each_span_of<Dtype::kBF16>(tokens, begin, end, visit);
}

template <class Visit>
void for_each_span(Tokens tokens, Visit visit) {
  for_each_span(tokens, 0, ceil_div(tokens.count, kSpan), visit);
}

Floats maxima_of_span(const float* maxima, int index) { return Span<Dtype::kF32>{maxima}.load_chunk(index); }

void store(const Floats& x, float* to) {
  for (int i = 0; i < kVectorsPerChunk; ++i) store(x.at[i], to + i * kLanes);
}

}  // namespace
}  // namespace tokendraw::cpu::simd
