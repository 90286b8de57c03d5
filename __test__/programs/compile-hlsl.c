// Compiles HLSL files with Microsoft's dxcompiler.dll, all in one process, since Wine is slow to start one.
//
//   compile-hlsl.exe DLL FILE...     The first line of each file is a comment that has its arguments.
//
// MinGW has no dxcapi.h, so this declares the first methods of the three interfaces that it calls.

#include <stdio.h>
#include <windows.h>

#define UNKNOWN void *queryInterface, *addRef; ULONG (*release)(void*)

typedef struct { const void* text; SIZE_T bytes; UINT encoding; } Source;
typedef struct { UNKNOWN; char* (*pointer)(void*); SIZE_T (*size)(void*); }** Blob;
typedef struct { UNKNOWN; HRESULT (*status)(void*, HRESULT*); void* result; HRESULT (*errors)(void*, Blob*); }** Result;
typedef struct { UNKNOWN; HRESULT (*compile)(void*, Source*, LPWSTR*, UINT32, void*, const GUID*, Result*); }** Compiler;

static const GUID CLSID_DxcCompiler = {0x73e22d93, 0xe6ce, 0x47f3, {0xb5, 0xbf, 0xf0, 0x66, 0x4f, 0x39, 0xc1, 0xb0}};
static const GUID IID_IDxcCompiler3 = {0x228b4687, 0x5a6a, 0x4730, {0x90, 0x0c, 0x97, 0x02, 0xb2, 0x20, 0x3f, 0x54}};
static const GUID IID_IDxcOperationResult = {0xcedb484a, 0xd4e9, 0x445a, {0xb9, 0x91, 0xca, 0x21, 0xca, 0x15, 0x7d, 0xc2}};

static BOOL compiles(Compiler compiler, const char* path) {
  static char text[1 << 22];
  wchar_t line[256];
  FILE* file = fopen(path, "rb");
  if (!file || !fgets(text, ARRAYSIZE(line), file)) return printf("%s cannot be read\n", path), FALSE;
  mbstowcs(line, strtok(text + 3, "\n"), ARRAYSIZE(line));
  Source source = {text, fread(text, 1, sizeof text, file), CP_UTF8};
  fclose(file);

  int count;
  LPWSTR* arguments = CommandLineToArgvW(line, &count);
  Result result;
  Blob errors;
  HRESULT status = (*compiler)->compile(compiler, &source, arguments, count, NULL, &IID_IDxcOperationResult, &result);
  if (FAILED(status)) return printf("%s: DXC failed with %lx\n", path, status), FALSE;
  (*result)->status(result, &status);
  if (FAILED(status) && SUCCEEDED((*result)->errors(result, &errors))) {
    printf("%s: %.*s\n", path, (int)(*errors)->size(errors), (*errors)->pointer(errors));
  }
  (*result)->release(result);
  return SUCCEEDED(status);
}

int main(int count, char** words) {
  HRESULT (*create)(const GUID*, const GUID*, Compiler*) = (void*)GetProcAddress(LoadLibraryA(words[1]), "DxcCreateInstance");
  Compiler compiler;
  if (!create || FAILED(create(&CLSID_DxcCompiler, &IID_IDxcCompiler3, &compiler))) return puts("DXC did not load"), 1;
  int compiled = 0;
  for (int i = 2; i < count; i++) compiled += compiles(compiler, words[i]);
  printf("DXC compiled %d of %d shaders\n", compiled, count - 2);
  return compiled == 0 || compiled < count - 2;
}
