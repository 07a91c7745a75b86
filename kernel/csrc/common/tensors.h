// Reading callers' tensors in whatever dtype they come, so that no conversion costs a launch.
#pragma once

#include "common/bits.h"

namespace tokendraw {

// Four kinds of four sizes each. The low two bits are the logarithm of the size in bytes, so that needs no table.
enum class Dtype : int32_t { kF16 = 1, kF32, kF64, kBF16 = 5, kI8 = 8, kI16, kI32, kI64, kU8, kU16, kU32, kU64 };

TD_HOST_DEVICE int size_of(Dtype dtype) { return 1 << (int(dtype) & 3); }
TD_HOST_DEVICE bool is_integer(Dtype dtype) { return dtype >= Dtype::kI8; }
TD_HOST_DEVICE bool is_unsigned(Dtype dtype) { return dtype >= Dtype::kU8; }

// These two take the dtypes that logits have.
TD_HOST_DEVICE float read_logit(const void* row, Dtype dtype, int column) {
  if (dtype == Dtype::kF32) return static_cast<const float*>(row)[column];
  const uint16_t bits = static_cast<const uint16_t*>(row)[column];
  return dtype == Dtype::kF16 ? from_float16(bits) : from_bfloat16(bits);
}

TD_HOST_DEVICE void write_logit(void* row, Dtype dtype, int column, float x) {
  if (dtype == Dtype::kF32) {
    static_cast<float*>(row)[column] = x;
  } else {
    static_cast<uint16_t*>(row)[column] = dtype == Dtype::kF16 ? to_float16(x) : to_bfloat16(x);
  }
}

// An item of 4 bytes or, if `wide`, of 8. With a load for each size, a GPU would start one only when the other is back.
TD_HOST_DEVICE uint64_t load_item(const void* items, int64_t index, bool wide) {
  const uint32_t* words = static_cast<const uint32_t*>(items) + (index << wide);
  const uint64_t low = words[0], high = words[wide];
  return low | (wide ? high << 32 : 0);
}

// Contiguous int32, or int64 if `wide`. Null if the call has no such tensor.
struct Integers {
  const void* data;
  bool wide;

  TD_HOST_DEVICE explicit operator bool() const { return data; }
  TD_HOST_DEVICE int64_t operator[](int64_t i) const {
    const uint64_t bits = load_item(data, i, wide);
    return wide ? int64_t(bits) : int32_t(bits);
  }
};

// A setting as the kernel uses it: the bits of a float32, or of an int64. One that should be whole and is not is
// invalid.
struct Scalar {
  uint64_t bits;
  bool valid;
};

// What the kernel wants of a setting, whatever its dtype. A count is an integer of which any amount is allowed, so one
// that is too great for an int64 is as good as the greatest.
enum class Wanted : int32_t { kFloat, kInteger, kCount };

TD_HOST_DEVICE Scalar convert(uint64_t bits, Dtype dtype, Wanted wanted) {
  const double value = dtype == Dtype::kF32    ? bit_cast<float>(uint32_t(bits))
                       : dtype == Dtype::kF16  ? from_float16(uint32_t(bits) & 0xffff)
                       : dtype == Dtype::kBF16 ? from_bfloat16(uint32_t(bits))
                       : dtype == Dtype::kF64  ? bit_cast<double>(bits)
                       : dtype == Dtype::kU64  ? double(bits)
                                               : double(int64_t(bits));
  if (wanted == Wanted::kFloat) return {bit_cast<uint32_t>(float(value)), true};
  if (wanted == Wanted::kCount && value >= 0x1p63 && value <= DBL_MAX) return {INT64_MAX, true};
  const bool whole = fabs(value) < 0x1p63 && value == trunc(value);
  return {whole ? uint64_t(int64_t(value)) : 0, whole};
}

// A setting: one value per request, or, without data, one constant for all.
struct Column {
  const char* data;
  int64_t stride;  // in bytes
  Dtype dtype;
  Wanted wanted;
  uint64_t constant;

  TD_HOST_DEVICE Column of_request(int64_t i) const {
    return {data ? data + i * stride : nullptr, 0, dtype, wanted, constant};
  }

  TD_HOST_DEVICE Scalar read() const {
    const int size = size_of(dtype);
    uint64_t bits = constant;
    if (data && size >= 4) bits = load_item(data, 0, size == 8);
    if (TD_RARELY(data && size < 4)) bits = size == 2 ? *reinterpret_cast<const uint16_t*>(data) : uint8_t(*data);
    const int spare = is_unsigned(dtype) ? 0 : 64 - 8 * size;
    bits = uint64_t(int64_t(bits << spare) >> spare);  // extends the sign
    const bool ready = wanted == Wanted::kFloat
                           ? dtype == Dtype::kF32
                           : is_integer(dtype) & ((dtype != Dtype::kU64) | (wanted == Wanted::kInteger));
    return TD_RARELY(!ready) ? convert(bits, dtype, wanted) : Scalar{bits, true};
  }
};

}  // namespace tokendraw
