// Compiles the CUDA source that it is given, and runs its kernel `test(float*)` in a block of 64 threads on a new
// allocation of 64 floats. It prints the launch's status and the first float.

#include <cstdio>
#include <vector>

extern "C" {
int nvrtcCreateProgram(void**, const char*, const char*, int, void*, void*);
int nvrtcCompileProgram(void*, int, const char**);
int nvrtcGetCUBINSize(void*, size_t*);
int nvrtcGetCUBIN(void*, char*);
int cuInit(unsigned);
int cuDevicePrimaryCtxRetain(void**, int);
int cuCtxSetCurrent(void*);
int cuStreamCreate(void**, unsigned);
int cuModuleLoadData(void**, const char*);
int cuModuleGetFunction(void**, void*, const char*);
int cuMemAlloc_v2(float**, size_t);
int cuMemcpyDtoHAsync_v2(float*, float*, size_t, void*);
int cuLaunchKernel(void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*, void**, void**);
}

int main(int, char** arguments) {
  void *program, *context, *stream, *module, *function;
  const char* option = "--gpu-architecture=sm_90";
  size_t length, pointerBytes = sizeof(float*);
  float *memory, first = 0;
  nvrtcCreateProgram(&program, arguments[1], "test", 0, nullptr, nullptr);
  if (nvrtcCompileProgram(program, 1, &option)) return 1;
  nvrtcGetCUBINSize(program, &length);
  std::vector<char> image(length);
  nvrtcGetCUBIN(program, image.data());
  cuInit(0), cuDevicePrimaryCtxRetain(&context, 0), cuCtxSetCurrent(context), cuStreamCreate(&stream, 0);
  if (cuModuleLoadData(&module, image.data()) || cuModuleGetFunction(&function, module, "test")) return 1;
  cuMemAlloc_v2(&memory, 64 * sizeof(float));
  void* extra[] = {(void*)1, &memory, (void*)2, &pointerBytes, nullptr};
  const int status = cuLaunchKernel(function, 1, 1, 1, 64, 1, 1, 0, stream, nullptr, extra);
  cuMemcpyDtoHAsync_v2(&first, memory, sizeof first, stream);
  printf("%d %g", status, first != first ? __builtin_nan("") : first);
}
