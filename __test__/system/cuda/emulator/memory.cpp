// The driver's memory. An allocation starts full of NaN and ends at a page that faults, and no address is used twice.

#include <sys/mman.h>
#include <unistd.h>

#include <map>
#include <mutex>

#include "runtime.h"

namespace {

constexpr size_t ALIGNMENT = 256, ADDRESS_SPACE = size_t(1) << 38;
// Filling more would only make the host find pages for a tensor that a test never writes.
constexpr size_t MOST_POISONED = 4 << 20;
const size_t PAGE = sysconf(_SC_PAGESIZE);

std::mutex lock;
std::map<const char*, size_t> allocations;
size_t used;

size_t roundUp(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }
size_t total() { return setting("EMULATED_MEMORY_MIB", 4096) << 20; }

char* reserve(void* at, size_t bytes) {
  return (char*)mmap(at, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0), -1, 0);
}

// Whether anything was written between an allocation's end and the page that faults.
bool isOverrun(const char* address, size_t bytes) {
  for (size_t i = bytes; i < roundUp(bytes, ALIGNMENT); i++) {
    if (address[i] != char(0xff)) return true;
  }
  return false;
}

Status copy(void* to, const void* from, const void* onDevice, size_t bytes, Stream* stream) {
  if (!isDeviceMemory(onDevice, bytes)) return refuse(INVALID_VALUE, "a copy goes outside its allocation");
  return enqueue(stream, [=] { return memcpy(to, from, bytes), SUCCESS; });
}

}  // namespace

bool isDeviceMemory(const void* address, size_t bytes) {
  const std::lock_guard held(lock);
  auto found = allocations.upper_bound((const char*)address);
  if (found-- == allocations.begin()) return false;
  return (const char*)address + bytes <= found->first + found->second && !isOverrun(found->first, found->second);
}

extern "C" {

Status cuDeviceTotalMem_v2(size_t* bytes, int) { return *bytes = total(), SUCCESS; }

Status cuMemGetInfo_v2(size_t* free, size_t* all) {
  const std::lock_guard held(lock);
  return *free = total() - std::min(used, total()), *all = total(), SUCCESS;
}

Status cuMemAlloc_v2(char** address, size_t bytes) {
  const std::lock_guard held(lock);
  static char *next = reserve(nullptr, ADDRESS_SPACE) + PAGE, *const end = next + ADDRESS_SPACE - PAGE;
  const size_t aligned = roundUp(bytes, ALIGNMENT), mapped = roundUp(bytes, PAGE);
  if (bytes == 0) return INVALID_VALUE;
  if (isThreadCapturing() && isSetTo("EMULATED_SHORTAGE", "capture")) return OUT_OF_MEMORY;
  if (used + bytes > total() || next + mapped >= end || mprotect(next, mapped, PROT_READ | PROT_WRITE)) return OUT_OF_MEMORY;
  memset(next, 0xff, std::min(mapped, MOST_POISONED));
  memset(next + mapped - PAGE, 0xff, PAGE);
  *address = next + mapped - aligned;
  next += mapped + PAGE, used += bytes, allocations[*address] = bytes;
  logEvent("memory " + std::to_string(used));
  return SUCCESS;
}

Status cuMemFree_v2(char* address) {
  const std::lock_guard held(lock);
  const auto found = allocations.find(address);
  if (found == allocations.end()) return refuse(INVALID_VALUE, "memory was freed that is not allocated");
  // Weft ignores what a free returns.
  if (isOverrun(address, found->second)) refuse(ILLEGAL_ADDRESS, "a kernel wrote past the end of an allocation"), abort();
  reserve(address - uintptr_t(address) % PAGE, roundUp(found->second, PAGE));
  used -= found->second, allocations.erase(found);
  logEvent("memory " + std::to_string(used));
  return SUCCESS;
}

Status cuMemAllocHost_v2(void** address, size_t bytes) {
  return posix_memalign(address, PAGE, bytes) ? OUT_OF_MEMORY : SUCCESS;
}

Status cuMemFreeHost(void* address) { return free(address), SUCCESS; }

Status cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) {
  return copy(to, from, to, bytes, stream);
}

Status cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) {
  return copy(to, from, from, bytes, stream);
}

Status cuMemsetD8Async(void* to, unsigned char value, size_t bytes, Stream* stream) {
  if (!isDeviceMemory(to, bytes)) return refuse(INVALID_VALUE, "a fill goes outside its allocation");
  return enqueue(stream, [=] { return memset(to, value, bytes), SUCCESS; });
}
}
