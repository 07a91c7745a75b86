// Single instructions, most of which CUDA C++ does not spell.
#pragma once

#include <cuda_fp16.h>

#include "common/bits.h"

// Nearly everything is inlined, rare steps too: whatever is live across a call gets spilled on the common path as well.
#define TD_DEVICE __device__ __forceinline__
#define TD_OUT_OF_LINE __device__ __noinline__

// Clusters and dependent launches came with sm_90. Before it the launcher uses neither, and this code is left out.
#if __CUDA_ARCH__ >= 900
#define TD_FROM_SM90(...) __VA_ARGS__
#else
#define TD_FROM_SM90(...)
#endif

namespace tokendraw::cuda {

TD_DEVICE char* dynamic_shared() {
  extern __shared__ uint4 memory[];
  return reinterpret_cast<char*>(memory);
}

TD_DEVICE uint32_t shared_address(const void* pointer) { return uint32_t(__cvta_generic_to_shared(pointer)); }

// Programmatic dependent launch. Nothing that an earlier kernel writes may be read before the first of these.
TD_DEVICE void await_earlier_kernels() { TD_FROM_SM90(cudaGridDependencySynchronize()); }
TD_DEVICE void admit_next_kernel() { TD_FROM_SM90(cudaTriggerProgrammaticLaunchCompletion()); }

// In place of that wait, for what other kernels are known to have finished: it drops any older copy from the L1 cache.
TD_DEVICE void see_finished_kernels() { TD_FROM_SM90(asm volatile("fence.acquire.gpu;" :: : "memory")); }

// Every read of logits, masks and history. Their addresses come from shared memory, so the compiler cannot tell that
// they are global. Never use __ldg: it promises that nothing writes the data while this kernel runs, which an earlier
// kernel may still be doing, and for sm_120 the compiler then moves the load above `await_earlier_kernels`.
template <class T>
TD_DEVICE T load_global(const T* address) {
  __builtin_assume(__isGlobal(address));
  return *address;
}

// For what atomic operations write, which happen in the L2 cache.
template <class T>
TD_DEVICE T load_from_l2(const T* address) {
  __builtin_assume(__isGlobal(address));
  return *static_cast<const volatile T*>(address);
}

[[noreturn]] TD_DEVICE void exit_thread() {
  asm volatile("exit;");
  __builtin_unreachable();
}

TD_DEVICE void prefetch(const void* global) { asm volatile("prefetch.global.L2 [%0];" ::"l"(global)); }

// __nanosleep alone may sleep for anything up to twice as long as it is asked to.
TD_DEVICE void sleep_for(uint32_t nanoseconds) {
  constexpr uint32_t kNap = 128;
  const auto now = [] {
    uint32_t time;
    asm volatile("mov.u32 %0, %%globaltimer_lo;" : "=r"(time));
    return time;
  };
  for (const uint32_t start = now(); now() - start < nanoseconds;) __nanosleep(kNap);
}

// Estimates, good to about 1e-6. They prune and never decide.
TD_DEVICE float quick_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

TD_DEVICE float quick_log2(float x) {
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

TD_DEVICE float quick_sqrt(float x) {
  asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// One instruction, where the compiler would select and then compare.
TD_DEVICE float max_if(uint32_t condition, float max, float x) {
  asm("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p max.f32 %0, %0, %1; }" : "+f"(max) : "f"(x), "r"(condition));
  return max;
}

// Likewise, it adds 1 if a < b.
TD_DEVICE int add_if_less(int count, uint64_t a, uint64_t b) {
  asm("{ .reg .pred p; setp.lt.u64 p, %1, %2; @p add.s32 %0, %0, 1; }" : "+r"(count) : "l"(a), "l"(b));
  return count;
}

// Maxima that are NaN if either side is.
TD_DEVICE float max_or_nan(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

TD_DEVICE uint32_t max_or_nan_bfloat16x2(uint32_t a, uint32_t b) {
  asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

TD_DEVICE uint32_t max_or_nan_float16x2(uint32_t a, uint32_t b) {
  asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

TD_DEVICE float2 widen_float16x2(uint32_t pair) { return __half22float2(bit_cast<__half2_raw>(pair)); }

// Takes `amount` places at the end of a list in shared memory, and returns the first. It is atomicAdd without the
// warp-wide scan that the compiler would put in front: few lanes get here at once.
TD_DEVICE int claim(int* length, int amount) {
  asm volatile("atom.shared.add.s32 %0, [%1], %0;" : "+r"(amount) : "r"(shared_address(length)) : "memory");
  return amount;
}

}  // namespace tokendraw::cuda
