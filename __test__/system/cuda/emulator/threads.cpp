// A block's threads as fibers, which switch only at barriers and where a warp meets.
//
// Each warp runs as far ahead of the others as barriers let it, and every other block takes its warps from the last.
// So a missing barrier usually gives a wrong result. Races between blocks do not show.

#include "threads.h"

#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>

extern "C" {
Index3 threadIdx, blockIdx, blockDim, gridDim;
}

namespace {

constexpr unsigned WARP = 32, MOST_THREADS = 1024;
constexpr size_t STACK_BYTES = 256 << 10;

enum State { NEW, READY, AT_MEETING, AT_BARRIER, DONE };

struct Fiber {
  jmp_buf place;
  Fiber* nextSpare;
};

struct Thread {
  State state;
  Index3 index;
  Fiber* fiber;
};

Thread threads[MOST_THREADS];
unsigned count, current;
Fiber *spare, *starting;
jmp_buf scheduler;
const KernelEntry* kernel;
const char* arguments;

// A lane may bring its next offer while others still read the last ones, so two sets take turns.
Offers offers[2];
unsigned turn;

sigjmp_buf afterFault;
thread_local bool isInKernel;
struct sigaction outerHandlers[NSIG];
void* faultAddress;

unsigned endOfWarp(unsigned thread) { return std::min(count, (thread / WARP + 1) * WARP); }

void select(unsigned thread) { current = thread, threadIdx = threads[thread].index; }

// Most threads never wait, so a fiber goes straight on to the next lane.
[[noreturn]] void fiberMain() {
  Fiber* const self = starting;
  for (;;) {
    if (!_setjmp(self->place)) _longjmp(scheduler, 1);
    for (;; select(current + 1)) {
      threads[current].fiber = self;
      kernel->run(arguments);
      threads[current].state = DONE;
      if (current + 1 == endOfWarp(current) || threads[current + 1].state != NEW) break;
    }
    self->nextSpare = spare, spare = self;
  }
}

// ucontext makes a stack, but switching with it would take a system call.
Fiber* takeFiber() {
  if (Fiber* fiber = spare) return spare = fiber->nextSpare, fiber;
  ucontext_t context;
  getcontext(&context);
  char* stack = (char*)mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  // Stacks that all began at one offset in a page would compete for the same lines of the cache.
  static unsigned made;
  context.uc_stack = {stack, 0, STACK_BYTES - made++ % 61 * 320};
  makecontext(&context, fiberMain, 0);
  starting = new Fiber;
  if (!_setjmp(scheduler)) setcontext(&context);
  return starting;
}

__attribute__((noinline)) void resume(unsigned thread) {
  Fiber* fiber = threads[thread].state == NEW ? takeFiber() : threads[thread].fiber;
  select(thread);
  if (!_setjmp(scheduler)) _longjmp(fiber->place, 1);
}

void wait(State state) {
  threads[current].state = state;
  if (_setjmp(threads[current].fiber->place)) return;
  if (current + 1 == endOfWarp(current) || threads[current + 1].state != READY) _longjmp(scheduler, 1);
  select(current + 1);
  _longjmp(threads[current].fiber->place, 1);
}

unsigned countIn(State state, unsigned begin, unsigned end) {
  unsigned found = 0;
  for (unsigned i = begin; i < end; i++) found += threads[i].state == state;
  return found;
}

// Runs a warp up to the next barrier. False if its lanes wait for each other in different places.
bool runWarp(unsigned first) {
  for (const unsigned end = endOfWarp(first);; turn ^= 1) {
    for (unsigned i = first; i < end; i++) {
      if (threads[i].state <= READY) resume(i);
    }
    if (countIn(AT_MEETING, first, end) == 0) return true;
    if (countIn(AT_BARRIER, first, end) > 0) return false;
    for (unsigned i = first; i < first + WARP; i++) {
      if (i < end && threads[i].state == AT_MEETING) threads[i].state = READY;
      else memset(offers[turn][i % WARP], 0xff, sizeof offers[0][0]);
    }
  }
}

bool runBlock(bool backwards) {
  memset(kernel->sharedBegin, 0xff, kernel->sharedEnd - kernel->sharedBegin);
  for (unsigned i = 0; i < count; i++) threads[i].state = NEW;
  for (const unsigned warps = (count + WARP - 1) / WARP; countIn(DONE, 0, count) < count;) {
    for (unsigned i = 0; i < count; i++) {
      if (threads[i].state == AT_BARRIER) threads[i].state = READY;
    }
    for (unsigned warp = 0; warp < warps; warp++) {
      if (!runWarp((backwards ? warps - 1 - warp : warp) * WARP)) return false;
    }
  }
  return true;
}

void onFault(int signal, siginfo_t* info, void* context) {
  faultAddress = info->si_addr;
  if (isInKernel) siglongjmp(afterFault, signal);
  // Node's own handler serves WebAssembly. Without one, the instruction faults again and ends the process.
  const struct sigaction& outer = outerHandlers[signal];
  if (outer.sa_flags & SA_SIGINFO) outer.sa_sigaction(signal, info, context);
  else sigaction(signal, &outer, nullptr);
}

bool catchFaults() {
  struct sigaction action = {};
  action.sa_sigaction = onFault, action.sa_flags = SA_SIGINFO | SA_NODEFER;
  for (int signal : {SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGFPE}) sigaction(signal, &action, &outerHandlers[signal]);
  return true;
}

Status fail(Status status, const std::string& name, const char* what) {
  isInKernel = false;
  char text[300];
  snprintf(text, sizeof text, "%s %s, in block (%u, %u, %u), thread %u, at %p", name.c_str(), what, blockIdx.x,
           blockIdx.y, blockIdx.z, current, faultAddress);
  return refuse(status, text);
}

}  // namespace

extern "C" void __syncthreads() { wait(AT_BARRIER); }

extern "C" unsigned emulatorLane() { return current % WARP; }

extern "C" const Offers& emulatorMeetWarp(const void* offer, unsigned long bytes) {
  Offers& all = offers[turn];
  memcpy(all[current % WARP], offer, bytes);
  wait(AT_MEETING);
  return all;
}

extern "C" unsigned emulatorSharedOffset(const char* address) {
  if (address < kernel->sharedBegin || address >= kernel->sharedEnd) __builtin_trap();
  return address - kernel->sharedBegin;
}

extern "C" void* emulatorSharedAddress(unsigned offset) { return kernel->sharedBegin + offset; }

Status runGrid(const std::string& name, const KernelEntry& entry, Index3 blocks, Index3 shape, const char* given) {
  [[maybe_unused]] static const bool once = catchFaults();
  kernel = &entry, arguments = given, gridDim = blocks, blockDim = shape, count = shape.x * shape.y * shape.z;
  for (unsigned i = 0; i < count; i++) threads[i].index = {i % shape.x, i / shape.x % shape.y, i / shape.x / shape.y};
  switch (sigsetjmp(afterFault, 0)) {
    case 0: break;
    case SIGSEGV:
    case SIGBUS: return fail(ILLEGAL_ADDRESS, name, "went outside its memory");
    case SIGFPE: return fail(LAUNCH_FAILED, name, "divided an integer by 0");
    default: return fail(LAUNCH_FAILED, name, "used a misaligned address, or an index past an array's end");
  }
  isInKernel = true;
  for (blockIdx.z = 0; blockIdx.z < blocks.z; blockIdx.z++) {
    for (blockIdx.y = 0; blockIdx.y < blocks.y; blockIdx.y++) {
      for (blockIdx.x = 0; blockIdx.x < blocks.x; blockIdx.x++) {
        if (!runBlock(blockIdx.x % 2)) return fail(LAUNCH_FAILED, name, "has lanes that wait in different places");
      }
    }
  }
  isInKernel = false;
  return SUCCESS;
}
