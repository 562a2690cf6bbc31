// A matrix product on capability 9.0, with a kernel for each fault that test_softcard.py plants.
enum Fault {
  NONE,
  NO_MBARRIER_WAIT,
  LATE_MBARRIER_WAIT,
  TOO_MANY_BYTES_EXPECTED,
  NO_PROXY_FENCE,
  NO_WGMMA_WAIT,
};

#define FOUR(i) "+r"(dots[i]), "+r"(dots[i + 1]), "+r"(dots[i + 2]), "+r"(dots[i + 3])
#define SIXTEEN(i) FOUR(i), FOUR(i + 4), FOUR(i + 8), FOUR(i + 12)
#define DOTS SIXTEEN(0), SIXTEEN(16), SIXTEEN(32), SIXTEEN(48)

__device__ unsigned shared_address(const void* pointer) {
  return __cvta_generic_to_shared(pointer);
}

// `chunks` is (2, n_rows), and a chunk is 16 values of one row.
__device__ unsigned long long describe(const int4* chunks, unsigned long long n_rows) {
  return shared_address(chunks) >> 4 | n_rows << 16 | 8ull << 32;
}

__device__ void wait_for_copy(unsigned barrier) {
  asm volatile(
      "{ .reg .pred done;\n"
      "AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], 0;\n"
      "@!done bra AGAIN; }" ::"r"(barrier)
      : "memory");
}

// product (64, 128) = left (64, 64) * right (128, 64) transposed. Both come as (4, n_rows) chunks.
template <Fault fault>
__device__ void multiply(const int4* left, const int4* right, int (*product)[128]) {
  __shared__ __align__(128) int4 a[4 * 64];
  __shared__ __align__(128) int4 b[4 * 128];
  __shared__ unsigned long long state;
  const unsigned barrier = shared_address(&state);
  const int thread = threadIdx.x;

  a[thread] = left[thread];
  a[thread + 128] = left[thread + 128];
  if (thread == 0) asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(barrier) : "memory");
  if (fault != NO_PROXY_FENCE) asm volatile("fence.proxy.async;" ::: "memory");
  __syncthreads();

  if (thread == 0) {
    const int n_bytes = sizeof b;
    const int n_expected = n_bytes + (fault == TOO_MANY_BYTES_EXPECTED ? 16 : 0);
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 :
                 : "r"(barrier), "r"(n_expected)
                 : "memory");
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
        :
        : "r"(shared_address(b)), "l"(right), "r"(n_bytes), "r"(barrier)
        : "memory");
  }
  __syncthreads();
  if (fault != NO_MBARRIER_WAIT && fault != LATE_MBARRIER_WAIT) wait_for_copy(barrier);

  int dots[64] = {};
  asm volatile("wgmma.fence.sync.aligned;" : DOTS::"memory");
#pragma unroll 1
  for (int chunk = 0; chunk < 4; chunk += 2) {
    asm volatile(
        "{ .reg .pred adds; setp.ne.b32 adds, %66, 0;"
        "wgmma.mma_async.sync.aligned.m64n128k32.s32.s8.s8 {"
        "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
        "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
        "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
        "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, "
        "%64, %65, adds; }"
        : DOTS
        : "l"(describe(a + chunk * 64, 64)), "l"(describe(b + chunk * 128, 128)), "r"(chunk));
  }
  if (fault == LATE_MBARRIER_WAIT) wait_for_copy(barrier);
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  if (fault != NO_WGMMA_WAIT) asm volatile("wgmma.wait_group.sync.aligned 0;" : DOTS::"memory");

  const int row = thread / 32 * 16 + thread % 32 / 4;
#pragma unroll
  for (int i = 0; i < 64; i++) {
    product[row + i / 2 % 2 * 8][i / 4 * 8 + thread % 4 * 2 + i % 2] = dots[i];
  }
}

#define KERNEL(name, fault)                                                                   \
  extern "C" __global__ void name(const int4* left, const int4* right, int (*product)[128]) { \
    multiply<fault>(left, right, product);                                                    \
  }

KERNEL(no_fault, NONE)
KERNEL(no_mbarrier_wait, NO_MBARRIER_WAIT)
KERNEL(late_mbarrier_wait, LATE_MBARRIER_WAIT)
KERNEL(too_many_bytes_expected, TOO_MANY_BYTES_EXPECTED)
KERNEL(no_proxy_fence, NO_PROXY_FENCE)
KERNEL(no_wgmma_wait, NO_WGMMA_WAIT)
