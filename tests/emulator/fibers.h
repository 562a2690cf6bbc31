// Runs a CUDA grid on one CPU thread: blocks one after another, and each CUDA thread as a fiber.
// Blocks, warps and lanes go in a shuffled order, and a warp runs as far ahead as the barriers allow.
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

struct Index3 {
  unsigned x, y, z;
};
static Index3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

constexpr size_t STACK_BYTES = 64 << 10;
enum class Waiting { NOTHING, WARP, BLOCK, FINISHED };

struct Fiber;
typedef void (*Collective)(Fiber* warp);

struct Fiber {
  char* stack;
  size_t stack_bytes;
  void* stack_pointer;
  ucontext_t* context;
  Waiting waiting;
  int line;               // of the barrier or collective at which it waits
  Collective collective;  // run once, when the whole warp has arrived
  void* operands;
};

static Fiber fibers[1024], scheduler, *current;
static void (*kernel)(void**);
static void** arguments;
static const char* failure;
static unsigned long long block_number;
static int block_vote;

#ifdef __x86_64__
// swapcontext makes a system call, which would be most of the emulator's time.
__attribute__((naked, noinline, no_sanitize("address"))) static void switch_stack(void**, void*) {
  asm("pushq %r15; pushq %r14; pushq %r13; pushq %r12; pushq %rbx; pushq %rbp;"
      "movq %rsp, (%rdi); movq %rsi, %rsp;"
      "popq %rbp; popq %rbx; popq %r12; popq %r13; popq %r14; popq %r15; retq");
}
static void (*volatile opaque_switch)(void**, void*) = switch_stack;
#endif

inline void resume(Fiber* from, Fiber* to) {
#ifdef __SANITIZE_ADDRESS__
  void* saved;
  __sanitizer_start_switch_fiber(&saved, to->stack, to->stack_bytes);
#endif
#ifdef __x86_64__
  opaque_switch(&from->stack_pointer, to->stack_pointer);
#else
  swapcontext(from->context, to->context);
#endif
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_finish_switch_fiber(saved, nullptr, nullptr);
#endif
}

inline void wait_for(Waiting what, int line) {
  current->waiting = what, current->line = line;
  resume(current, &scheduler);
}

inline void require(bool condition, const char* message) {
  if (!condition) failure = message, wait_for(Waiting::FINISHED, 0);
}

inline void join_warp(unsigned mask, int line, void* operands, Collective collective) {
  require(mask == ~0u, "only full-warp masks are emulated");
  current->operands = operands, current->collective = collective;
  wait_for(Waiting::WARP, line);
}

static void start_thread() {
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_finish_switch_fiber(nullptr, (const void**)&scheduler.stack, &scheduler.stack_bytes);
#endif
  kernel(arguments);
  wait_for(Waiting::FINISHED, 0);
}

inline void reset(Fiber& fiber) {
  if (!fiber.stack) {
    fiber.stack = (char*)mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(fiber.stack, 4096, PROT_NONE);
    fiber.stack_bytes = STACK_BYTES - (&fiber - fibers) % 64 * 64;  // Staggered, to spare the cache.
    fiber.context = new ucontext_t;
  }
#ifdef __SANITIZE_ADDRESS__
  __asan_unpoison_memory_region(fiber.stack, STACK_BYTES);
#endif
  fiber.waiting = Waiting::NOTHING;
#ifdef __x86_64__
  void** top = (void**)(fiber.stack + fiber.stack_bytes);
  top[-2] = (void*)start_thread;  // Returned to, under the six registers that switch_stack pops.
  fiber.stack_pointer = top - 8;
#else
  if (!scheduler.context) scheduler.context = new ucontext_t;
  getcontext(fiber.context);
  fiber.context->uc_stack.ss_sp = fiber.stack, fiber.context->uc_stack.ss_size = fiber.stack_bytes;
  makecontext(fiber.context, start_thread, 0);
#endif
}

inline bool all_alike(const Fiber* first, int n) {
  return std::all_of(first, first + n, [&](const Fiber& f) { return f.waiting == first->waiting && f.line == first->line; });
}

// Until the warp reaches a block barrier or ends.
inline void run_warp(Fiber* warp, const std::vector<int>& lanes) {
  for (;;) {
    for (int lane : lanes) {
      current = warp + lane;
      threadIdx = {(unsigned)(current - fibers), 0, 0};
      resume(&scheduler, current);
      if (failure) return;
    }
    if (!all_alike(warp, 32)) failure = "the lanes of a warp wait at different places";
    if (failure || warp->waiting != Waiting::WARP) return;
    warp->collective(warp);
  }
}

inline std::vector<int> shuffled(int n, std::minstd_rand& random) {
  std::vector<int> order(n);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random);
  return order;
}

inline void run_block(std::minstd_rand& random) {
  block_number++;
  std::for_each(fibers, fibers + blockDim.x, reset);
  do {
    const std::vector<int> lanes = shuffled(32, random);
    for (int warp : shuffled(blockDim.x / 32, random)) {
      if (!failure) run_warp(fibers + 32 * warp, lanes);
    }
    if (!failure && !all_alike(fibers, blockDim.x)) failure = "the warps of a block wait at different barriers";
    block_vote = std::any_of(fibers, fibers + blockDim.x, [](const Fiber& f) { return f.operands != nullptr; });
  } while (!failure && fibers->waiting == Waiting::BLOCK);
}

// Shared memory holds rubbish when a block starts.
inline void poison_once(void* variable, size_t n_bytes, unsigned long long& last_block) {
  if (last_block != block_number) memset(variable, 0x7b, n_bytes);
  last_block = block_number;
}

}  // namespace emulator

// Returns an error message, or null.
extern "C" const char* run_grid(void (*kernel)(void**), void** arguments, unsigned columns, unsigned rows,
                                unsigned threads, unsigned seed) {
  emulator::kernel = kernel, emulator::arguments = arguments, emulator::failure = nullptr;
  gridDim = {columns, rows, 1}, blockDim = {threads, 1, 1};
  std::minstd_rand random(seed + 1);
  for (int block : emulator::shuffled(columns * rows, random)) {
    blockIdx = {block % columns, block / columns, 0};
    if (!emulator::failure) emulator::run_block(random);
  }
  return emulator::failure;
}
