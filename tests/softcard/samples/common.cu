// Tiny kernels, right and wrong, with which test_softcard.py tests the card itself.
#define KERNEL extern "C" __global__ void

constexpr unsigned ALL_LANES = 0xffffffff;

KERNEL store(int* target, int value) { *target = value; }

KERNEL copy(const int* source, int* target) { *target = *source; }

KERNEL reverse(int* results, int has_barrier) {
  __shared__ int values[128];
  values[threadIdx.x] = threadIdx.x;
  if (has_barrier) __syncthreads();
  results[threadIdx.x] = values[127 - threadIdx.x];
}

KERNEL count(int* total, int is_atomic) {
  if (is_atomic) {
    atomicAdd(total, 1);
  } else {
    *total += 1;
  }
}

// arrivals[0] counts the threads, whose numbers follow in the order in which they ran.
KERNEL queue_up(int* arrivals) {
  arrivals[1 + atomicAdd(arrivals, 1)] = blockIdx.x * blockDim.x + threadIdx.x;
}

KERNEL split_barrier(int*) { asm volatile("bar.sync %0, 64;" ::"r"(1 + threadIdx.x / 32)); }

KERNEL spin(volatile int* flag) {
  while (*flag != 1) {
  }
}

KERNEL exchange(const int* values, int (*results)[64]) {
  __shared__ int passed[64];
  const int thread = threadIdx.x;
  const int value = values[thread];
  results[0][thread] = __shfl_xor_sync(ALL_LANES, value, 31);
  results[1][thread] = __shfl_up_sync(ALL_LANES, value, 3);
  results[2][thread] = __ballot_sync(ALL_LANES, value > 0);
#if __CUDA_ARCH__ >= 800
  results[3][thread] = __reduce_min_sync(ALL_LANES, value);
#else
  int least = value;
  for (int lane = 0; lane < 32; lane++) least = min(least, __shfl_sync(ALL_LANES, value, lane));
  results[3][thread] = least;
#endif
  results[4][thread] = __syncthreads_count(value > 0);
  passed[thread] = value;
  asm volatile("bar.sync 1, 64;" ::: "memory");
  results[5][thread] = passed[thread ^ 32];
}

KERNEL use_shared(int* results, int index) {
  extern __shared__ int dynamic[];
  results[blockIdx.x] = ++dynamic[index];
}

KERNEL round_floats(float tiny, float one, float three, double* results) {
  results[0] = tiny;
  asm("cvt.f64.f32 %0, %1;" : "=d"(results[1]) : "f"(tiny));
  results[2] = tiny * one;
  results[3] = __fdiv_rd(one, three);
  results[4] = __fdiv_ru(one, three);
  results[5] = tiny + tiny;
}

KERNEL unknown() { asm volatile("pmevent 1;"); }
