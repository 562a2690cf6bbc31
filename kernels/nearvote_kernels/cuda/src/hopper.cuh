// The inline PTX of compute capability 9.0: the bulk copy engine, its barriers, and wgmma.

__device__ __forceinline__ unsigned shared_address(const void* pointer) {
  return (unsigned)__cvta_generic_to_shared(pointer);
}

// A barrier's phase ends once it has had `n_arrivals` arrivals, and all the bytes that it expects.
__device__ __forceinline__ void init_barrier(unsigned barrier, int n_arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(n_arrivals)
               : "memory");
}

__device__ __forceinline__ void arrive(unsigned barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Waits for the end of the latest phase that has this parity.
__device__ __forceinline__ void wait_for_phase(unsigned barrier, int parity) {
  int has_ended;
  do {
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; "
        "selp.b32 %0, 1, 0, p; }"
        : "=r"(has_ended)
        : "r"(barrier), "r"(parity)
        : "memory");
  } while (!has_ended);
}

// Starts a copy into shared memory, and arrives at the barrier, which then waits for the bytes.
__device__ __forceinline__ void start_copy(unsigned target, const void* source, int n_bytes,
                                           unsigned barrier) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(n_bytes)
               : "memory");
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
      ::"r"(target), "l"(source), "r"(n_bytes), "r"(barrier)
      : "memory");
}

// Lets the copy engine and the tensor cores see what this thread wrote to shared memory.
__device__ __forceinline__ void fence_shared_writes() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ __forceinline__ void sync_warpgroup(int warpgroup) {
  asm volatile("bar.sync %0, 128;" ::"r"(warpgroup + 1) : "memory");
}

// Describes two chunks of an int4 matrix (n_chunks, n_items) in shared memory. In units of 16
// bytes: its address, the step to the next chunk, and the step to the next eight items.
__device__ __forceinline__ u64 describe_matrix(unsigned address, int n_items) {
  return (address & 0x3ffff) >> 4 | (u64)n_items << 16 | (u64)8 << 32;
}

#define FOUR_DOTS(i) "+r"(dots[i]), "+r"(dots[i + 1]), "+r"(dots[i + 2]), "+r"(dots[i + 3])
#define SIXTEEN_DOTS(i) FOUR_DOTS(i), FOUR_DOTS(i + 4), FOUR_DOTS(i + 8), FOUR_DOTS(i + 12)
#define ALL_DOTS SIXTEEN_DOTS(0), SIXTEEN_DOTS(16), SIXTEEN_DOTS(32), SIXTEEN_DOTS(48)

// Naming the accumulators here keeps the compiler from moving their uses across these two.
__device__ __forceinline__ void begin_products(int (&dots)[64]) {
  asm volatile("wgmma.fence.sync.aligned;" : ALL_DOTS::"memory");
}

__device__ __forceinline__ void finish_products(int (&dots)[64]) {
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
               : ALL_DOTS::"memory");
}

// dots (64, 128) = a (64, 32) * b (32, 128), plus dots if `adds`. Each warp of the group gets 16
// rows, laid out as 16 results of mma_m16n8k32.
__device__ __forceinline__ void wgmma_m64n128k32(int (&dots)[64], u64 a, u64 b, int adds) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %66, 0; "
      "wgmma.mma_async.sync.aligned.m64n128k32.s32.s8.s8 {"
      "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
      "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
      "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, "
      "%64, %65, p; }"
      : ALL_DOTS
      : "l"(a), "l"(b), "r"(adds));
}
