// All the inline PTX.

// CuPy compiles with -ftz=true, under which a plain cast would turn a subnormal float into zero.
__device__ __forceinline__ double widen(float value) {
  double wide;
  asm("cvt.f64.f32 %0, %1;" : "=d"(wide) : "f"(value));
  return wide;
}

__device__ __forceinline__ double widen(double value) { return value; }

__device__ __forceinline__ void mma_m8n8k16(int& c0, int& c1, int a, int b) {
  asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
               : "+r"(c0), "+r"(c1)
               : "r"(a), "r"(b));
}

// c (16, 8) += a (16, 32) * b (32, 8), in int8. Lane 4g + t gives eight columns of a's rows g
// (x, z) and g + 8 (y, w), and the same eight of b's column g. It gets c's rows g and g + 8, at
// columns 2t and 2t + 1.
__device__ __forceinline__ void mma_m16n8k32(int* c, int4 a, int b0, int b1) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
#else
  mma_m8n8k16(c[0], c[1], a.x, b0);
  mma_m8n8k16(c[2], c[3], a.y, b0);
  mma_m8n8k16(c[0], c[1], a.z, b1);
  mma_m8n8k16(c[2], c[3], a.w, b1);
#endif
}
