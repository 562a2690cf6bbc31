// The CUDA built-ins that the kernels use, and stand-ins for everything in ptx.cuh.
#include <cmath>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "fibers.h"
#include "fragments.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))
#define AT_LINE int line = __builtin_LINE()

struct alignas(16) int4 {
  int x, y, z, w;
};
struct alignas(16) float4 {
  float x, y, z, w;
};
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }

// Read and reset from Python: bytes of int8 codes, bytes of values as given, and warp-wide mma instructions.
extern "C" {
long long counters[3];
}

template <class T> T min(T a, T b) { return b < a ? b : a; }
template <class T> T max(T a, T b) { return a < b ? b : a; }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline int __ffsll(unsigned long long bits) { return __builtin_ffsll(bits); }
inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dsub_rn(double a, double b) { return a - b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline double __ddiv_rn(double a, double b) { return a / b; }
inline double __dsqrt_rn(double a) { return std::sqrt(a); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
inline int saturate(float whole) { return std::isnan(whole) ? 0 : (int)std::clamp<double>(whole, INT32_MIN, INT32_MAX); }
inline int __float2int_rn(float value) { return saturate(std::nearbyint(value)); }
inline int __float2int_rd(float value) { return saturate(std::floor(value)); }

// As on a card, this is a little off from the host's.
#define __powf(x, y) exp2f((y) * log2f(x))

template <class T> T __ldg(const T* address) {
  emulator::require((uintptr_t)address % sizeof(T) == 0, "a load is misaligned");
  return *address;
}

template <class T> T atomicAdd(T* address, T value) { return std::exchange(*address, *address + value); }

inline int __syncthreads_or(int vote, AT_LINE) {
  emulator::current->operands = vote ? &vote : nullptr;
  emulator::wait_for(emulator::Waiting::BLOCK, line);
  return emulator::block_vote;
}
inline void __syncthreads(AT_LINE) { __syncthreads_or(0, line); }
inline void __syncwarp(AT_LINE) { emulator::join_warp(~0u, line, nullptr, [](emulator::Fiber*) {}); }

inline unsigned __ballot_sync(unsigned mask, bool vote, AT_LINE) {
  unsigned votes = vote;
  emulator::join_warp(mask, line, &votes, [](emulator::Fiber* warp) {
    unsigned all = 0;
    for (int lane = 0; lane < 32; lane++) all |= *(unsigned*)warp[lane].operands << lane;
    for (int lane = 0; lane < 32; lane++) *(unsigned*)warp[lane].operands = all;
  });
  return votes;
}

template <class T> T __shfl_xor_sync(unsigned mask, T value, int flip, AT_LINE) {
  struct Exchange {
    T given, taken;
    int flip;
  } exchange = {value, value, flip};
  emulator::join_warp(mask, line, &exchange, [](emulator::Fiber* warp) {
    for (int lane = 0; lane < 32; lane++) {
      Exchange* own = (Exchange*)warp[lane].operands;
      own->taken = ((Exchange*)warp[lane ^ own->flip].operands)->given;
    }
  });
  return exchange.taken;
}

inline double widen(float value) { return value; }

template <class Value> Value load_value(const Value* address) {
  counters[1] += sizeof(Value);
  return __ldg(address);
}

inline int4 load_row_codes(const int4* address) {
  counters[0] += sizeof(int4);
  return __ldg(address);
}

struct MmaOperands {
  int a[4], b[2], *c[4];
};

template <int ITEMS, int DEPTH> void multiply_fragments(emulator::Fiber* warp) {
  short a[ITEMS][DEPTH], b[8][DEPTH];
  for (int lane = 0; lane < 32; lane++) {
    const MmaOperands& own = *(MmaOperands*)warp[lane].operands;
    for (int byte = 0; byte < ITEMS * DEPTH / 32; byte++) {
      a[fragments::a(lane, byte).item][fragments::a(lane, byte).column] = ((const int8_t*)own.a)[byte];
    }
    for (int byte = 0; byte < DEPTH / 4; byte++) {
      b[fragments::b(lane, byte).item][fragments::b(lane, byte).column] = ((const int8_t*)own.b)[byte];
    }
  }
  for (int lane = 0; lane < 32; lane++) {
    for (int word = 0; word < ITEMS / 4; word++) {
      const fragments::Element at = fragments::c(lane, word);
      *((MmaOperands*)warp[lane].operands)->c[word] += std::inner_product(a[at.item], a[at.item] + DEPTH, b[at.column], 0);
    }
  }
  counters[2]++;
}

inline void mma_m8n8k16(int& c0, int& c1, int a, int b, AT_LINE) {
  MmaOperands operands = {{a}, {b}, {&c0, &c1}};
  emulator::join_warp(~0u, line, &operands, multiply_fragments<8, 16>);
}

inline void mma_m16n8k32(int (&c)[4], int4 a, int b0, int b1, AT_LINE) {
  MmaOperands operands = {{a.x, a.y, a.z, a.w}, {b0, b1}, {c, c + 1, c + 2, c + 3}};
  emulator::join_warp(~0u, line, &operands, multiply_fragments<16, 32>);
}

template <class... Parameters, size_t... I>
void unpack(void (*kernel)(Parameters...), void** arguments, std::index_sequence<I...>) {
  kernel(*(Parameters*)arguments[I]...);
}

template <class... Parameters> void call(void (*kernel)(Parameters...), void** arguments) {
  unpack(kernel, arguments, std::index_sequence_for<Parameters...>());
}

// The size of each parameter, then 0.
template <class... Parameters> const int* sizes(void (*)(Parameters...)) {
  static const int all[] = {sizeof(Parameters)..., 0};
  return all;
}

#define EXPORT(kernel)                                                        \
  extern "C" void call_##kernel(void** arguments) { call(kernel, arguments); } \
  extern "C" const int* sizes_##kernel() { return sizes(kernel); }
