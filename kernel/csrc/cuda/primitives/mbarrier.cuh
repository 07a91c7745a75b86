// Writing into the shared memory of another CTA of the cluster.
#pragma once

#include <cuda/ptx>

#include "cuda/primitives/ptx.cuh"

namespace tokendraw::cuda {

// Counts the bytes that a cluster's CTAs write into this one's shared memory. Waiting on it is several times quicker
// than a cluster barrier, which has to flush and invalidate caches.
class MBarrier {
 public:
  TD_DEVICE void init() {
    TD_FROM_SM90(::cuda::ptx::mbarrier_init(&state_, 1));
    TD_FROM_SM90(::cuda::ptx::fence_mbarrier_init(::cuda::ptx::sem_release, ::cuda::ptx::scope_cluster));
  }

  // One thread calls it in each phase. The phase ends when that many bytes have arrived.
  TD_DEVICE void expect(uint32_t bytes) {
    TD_FROM_SM90(::cuda::ptx::mbarrier_arrive_expect_tx(::cuda::ptx::sem_release, ::cuda::ptx::scope_cta,
                                                        ::cuda::ptx::space_shared, &state_, bytes));
  }

  // The same for `rank`'s copy, by the sender.
  TD_DEVICE void expect_in(int rank, uint32_t bytes) {
    TD_FROM_SM90(asm volatile("mbarrier.arrive.expect_tx.relaxed.cluster.shared::cluster.b64 _, [%0], %1;" ::"r"(
                                  shared_address(copy_in(rank, &state_))),
                              "r"(bytes) : "memory"));
  }

  TD_DEVICE void wait(uint32_t parity) {
    TD_FROM_SM90(while (!::cuda::ptx::mbarrier_try_wait_parity(&state_, parity)){});
  }

  // Writes to `rank`'s copy of `place`, and counts the bytes on its copy of this barrier.
  TD_DEVICE void send(int rank, uint4* place, uint4 value) {
    TD_FROM_SM90(const uint32_t words[] = {value.x, value.y, value.z, value.w});
    TD_FROM_SM90(::cuda::ptx::st_async(copy_in(rank, &place->x), words, copy_in(rank, &state_)));
  }

  TD_DEVICE void send(int rank, uint64_t* place, uint64_t value) {
    TD_FROM_SM90(::cuda::ptx::st_async(copy_in(rank, place), value, copy_in(rank, &state_)));
  }

  // The same, but it adds `value` to what is there.
  TD_DEVICE void add(int rank, uint64_t* place, uint64_t value) {
    TD_FROM_SM90(::cuda::ptx::red_async(::cuda::ptx::op_add, copy_in(rank, place), value, copy_in(rank, &state_)));
  }

 private:
  // The runtime's own mapping works on 64-bit addresses, which adds a dozen instructions to each message.
  template <class T>
  TD_DEVICE static T* copy_in(int rank, T* own) {
    uint32_t address = shared_address(own);
    TD_FROM_SM90(asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank)));
    return static_cast<T*>(__cvta_shared_to_generic(address));
  }

  uint64_t state_;
};

// Call it straight after a barrier that every thread reaches: a warp that arrives in two parts hangs the cluster.
TD_DEVICE void cluster_sync() {
  TD_FROM_SM90(__cluster_barrier_arrive_relaxed());
  TD_FROM_SM90(__cluster_barrier_wait());
}

}  // namespace tokendraw::cuda
