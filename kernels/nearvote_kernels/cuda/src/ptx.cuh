// All the inline PTX. The emulator in the tests supplies the same names.

// CuPy compiles with -ftz=true, under which a plain cast would turn a subnormal float into zero.
__device__ __forceinline__ double widen(float value) {
  double wide;
  asm("cvt.f64.f32 %0, %1;" : "=d"(wide) : "f"(value));
  return wide;
}

template <class Value>
__device__ __forceinline__ Value load_value(const Value* address) {
  return __ldg(address);
}

// A warp reads each row code once, so keep them out of L1, which holds the queries.
__device__ __forceinline__ int4 load_row_codes(const int4* address) {
  int4 codes;
  asm("ld.global.nc.L1::no_allocate.v4.s32 {%0, %1, %2, %3}, [%4];"
      : "=r"(codes.x), "=r"(codes.y), "=r"(codes.z), "=r"(codes.w)
      : "l"(address));
  return codes;
}

__device__ __forceinline__ void mma_m8n8k16(int& c0, int& c1, int a, int b) {
  asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
               : "+r"(c0), "+r"(c1)
               : "r"(a), "r"(b));
}

#if __CUDA_ARCH__ >= 800
__device__ __forceinline__ void mma_m16n8k32(int (&c)[4], int4 a, int b0, int b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}
#endif
