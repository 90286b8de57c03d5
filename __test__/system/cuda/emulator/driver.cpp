// The driver's devices, modules and launches. A module is a shared library, which nvrtc.cpp made.

#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <vector>

#include "threads.h"

struct Function {
  std::string name;
  const KernelEntry* entry;
};

namespace {

thread_local void* currentContext;

// The loader reads only files, and takes one whose name it has seen for the library that it has.
void* openImage(const char* bytes, size_t length) {
  static std::atomic<unsigned> opened;
  const char* folder = getenv("TMPDIR");
  std::string path = (folder ? folder : "/tmp") + ("/weft-module-" + std::to_string(opened++)) + "-XXXXXX";
  const int file = mkstemp(path.data());
  const bool isWritten = write(file, bytes, length) == ssize_t(length);
  void* module = close(file) == 0 && isWritten ? dlopen(path.c_str(), RTLD_NOW) : nullptr;
  unlink(path.c_str());
  return module;
}

}  // namespace

void logEvent(const std::string& line) {
  static const char* path = getenv("EMULATED_LOG");
  static const int file = path ? open(path, O_WRONLY | O_APPEND | O_CREAT, 0600) : -1;
  if (file >= 0) dprintf(file, "%s\n", line.c_str());
}

extern "C" {

Status cuDriverGetVersion(int* version) { return *version = setting("EMULATED_DRIVER", 13000), SUCCESS; }

Status cuGetErrorString(Status status, const char** text) {
  *text = status == OUT_OF_MEMORY ? "out of memory" : status == INVALID_VALUE ? "invalid argument" : "emulated failure";
  return SUCCESS;
}

Status cuInit(unsigned) {
  // Modules call this library's functions, so they must be able to see them.
  Dl_info self;
  dladdr((void*)logEvent, &self);
  dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
  const char* visible = getenv("CUDA_VISIBLE_DEVICES");
  return visible && !*visible ? NO_DEVICE : SUCCESS;
}

Status cuDeviceGetCount(int* count) { return *count = setting("EMULATED_GPUS", 1), SUCCESS; }
Status cuDeviceGet(int* device, int ordinal) { return *device = ordinal, SUCCESS; }
Status cuDeviceGetName(char* name, int length, int) { return snprintf(name, length, "Emulated GPU"), SUCCESS; }

Status cuDeviceGetAttribute(int* value, int attribute, int) {
  enum { MULTIPROCESSOR_COUNT = 16, CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76 };
  switch (attribute) {
    case MULTIPROCESSOR_COUNT: return *value = 8, SUCCESS;
    case CAPABILITY_MAJOR: return *value = capability() / 10, SUCCESS;
    case CAPABILITY_MINOR: return *value = capability() % 10, SUCCESS;
    default: return refuse(INVALID_VALUE, "attribute " + std::to_string(attribute) + " is not emulated");
  }
}

Status cuDevicePrimaryCtxRetain(uintptr_t* context, int device) { return *context = device + 1, SUCCESS; }
Status cuDevicePrimaryCtxRelease_v2(int) { return SUCCESS; }
Status cuCtxSetCurrent(void* context) { return currentContext = context, SUCCESS; }
Status cuCtxGetCurrent(void** context) { return *context = currentContext, SUCCESS; }

// An image is a length and then the library.
Status cuModuleLoadData(void** module, const char* image) {
  if (!currentContext) return INVALID_CONTEXT;
  size_t length;
  memcpy(&length, image, sizeof length);
  *module = openImage(image + sizeof length, length);
  if (*module) return SUCCESS;
  const char* reason = dlerror();
  return refuse(INVALID_IMAGE, reason ? reason : "a module could not be written to a file");
}

Status cuModuleUnload(void*) { return SUCCESS; }

Status cuModuleGetFunction(Function** function, void* module, const char* name) {
  const auto entry = (const KernelEntry*)dlsym(module, ("entry_" + std::string(name)).c_str());
  return entry ? *function = new Function{name, entry}, SUCCESS : NOT_FOUND;
}

// Weft passes its arguments as one buffer, whose address and length are `extra[1]` and `*extra[3]`.
Status cuLaunchKernel(const Function* function, unsigned x, unsigned y, unsigned z, unsigned width, unsigned height,
                      unsigned depth, unsigned sharedBytes, Stream* stream, void**, void** extra) {
  if (!currentContext) return INVALID_CONTEXT;
  const auto& [name, entry] = *function;
  const size_t bytes = *(size_t*)extra[3], threads = size_t(width) * height * depth;
  if (bytes != entry->argumentBytes || bytes > 4096) {
    return refuse(INVALID_VALUE, name + " takes " + std::to_string(entry->argumentBytes) + " bytes of arguments, got " +
                                     std::to_string(bytes));
  }
  const bool fits = x > 0 && x <= INT32_MAX && y > 0 && y <= UINT16_MAX && z > 0 && z <= UINT16_MAX;
  if (!fits || threads == 0 || threads > entry->mostThreads || depth > 64 || sharedBytes > 0) {
    return refuse(INVALID_VALUE, name + " cannot run on this grid");
  }
  const std::vector<char> arguments((char*)extra[1], (char*)extra[1] + bytes);
  return enqueue(stream, [=] {
    logEvent("kernel " + function->name);
    if (isSetTo("EMULATED_BROKEN_KERNEL", function->name)) return SUCCESS;
    return runGrid(function->name, *function->entry, {x, y, z}, {width, height, depth}, arguments.data());
  });
}
}
