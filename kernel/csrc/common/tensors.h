// Reading callers' tensors in whatever dtype they come, so that no conversion costs a launch.
#pragma once

#include "common/bits.h"

namespace tokendraw {

// The order is that of DTYPE_CODES in native.py.
enum class Dtype : int32_t { kF32, kF16, kBF16, kF64, kI8, kI16, kI32, kI64, kU8, kU16, kU32, kU64 };

TD_SHARED int size_of(Dtype dtype) { return int(0x842184218224 >> 4 * int(dtype)) & 15; }

// Contiguous int32 or int64.
struct Integers {
  const void* data;
  bool wide;

  TD_SHARED explicit operator bool() const { return data; }
  TD_SHARED int64_t operator[](int64_t i) const {
    return wide ? static_cast<const int64_t*>(data)[i] : static_cast<const int32_t*>(data)[i];
  }
};

struct Scalar {
  uint64_t bits;
  Dtype dtype;

  TD_SHARED bool is_floating() const { return dtype <= Dtype::kF64; }

  TD_SHARED int64_t extended() const {
    const int spare = dtype < Dtype::kU8 ? 64 - 8 * size_of(dtype) : 0;
    return int64_t(bits << spare) >> spare;
  }

  TD_SHARED float fraction() const {
    if (dtype == Dtype::kF32) return bit_cast<float>(uint32_t(bits));
    if (dtype == Dtype::kF16) return from_float16(uint32_t(bits));
    if (dtype == Dtype::kBF16) return from_bfloat16(uint32_t(bits));
    if (dtype == Dtype::kF64) return float(bit_cast<double>(bits));
    return dtype == Dtype::kU64 ? float(bits) : float(extended());
  }

  // Clears `valid` unless the value is a whole number that 64 bits hold.
  TD_SHARED int64_t integer(bool& valid) const {
    if (!is_floating()) return extended();
    const double value = dtype == Dtype::kF64 ? bit_cast<double>(bits) : fraction();
    const bool whole = fabs(value) < 0x1p63 && value == trunc(value);
    valid &= whole;
    return whole ? int64_t(value) : 0;
  }
};

// A setting: one value per request, or, without data, one constant for all.
struct Column {
  const char* data;
  int64_t stride;  // in bytes
  Dtype dtype;
  uint64_t constant;

  TD_SHARED Scalar operator[](int64_t i) const {
    if (!data) return {constant, dtype};
    const void* at = data + i * stride;
    const int size = size_of(dtype);
    uint64_t bits = 0;
    if (size == 1) bits = *static_cast<const uint8_t*>(at);
    if (size == 2) bits = *static_cast<const uint16_t*>(at);
    if (size == 4) bits = *static_cast<const uint32_t*>(at);
    if (size == 8) bits = *static_cast<const uint64_t*>(at);
    return {bits, dtype};
  }
};

}  // namespace tokendraw
