// NVRTC, on g++. The source is compiled as it is, but for its inline PTX, and gains an entry for each kernel.

#include <unistd.h>

#include <vector>

#include "runtime.h"

using std::string;

struct Program {
  string source, log, image;
};

namespace {

enum { NVRTC_SUCCESS = 0, NVRTC_ERROR_COMPILATION = 6 };
const int CAPABILITIES[] = {75, 80, 86, 89, 90, 100, 120};

// Where the bracket that opens at `at` has closed.
size_t afterBrackets(const string& text, size_t at) {
  int depth = 0;
  do depth += (text.at(at) == '(') - (text[at] == ')'), at++;
  while (depth > 0);
  return at;
}

// `asm("a.b %1, %0;" : "=f"(x) : "r"(y))` becomes `ptx::a_b((y), (x))`, on as many lines.
string callOf(const string& statement) {
  string instruction, call = "ptx::";
  size_t at = statement.find('"');
  for (; statement[at] == '"'; at = statement.find_first_not_of(" \n", statement.find('"', at + 1) + 1)) {
    instruction += statement.substr(at + 1, statement.find('"', at + 1) - at - 1);
  }
  std::vector<string> operands;
  while ((at = statement.find("\"(", at)) != string::npos) {
    const size_t begin = at + 1;
    at = afterBrackets(statement, begin);
    operands.push_back(statement.substr(begin, at - begin));
  }
  for (char letter : instruction.substr(0, instruction.find(' '))) call += letter == '.' ? '_' : letter;
  char separator = '(';
  for (at = 0; (at = instruction.find('%', at)) != string::npos; separator = ',') {
    call += separator + operands.at(atoi(&instruction[++at]));
  }
  for (char letter : statement) call += letter == '\n' ? "\n" : "";
  return call + ")";
}

string withoutPtx(string text) {
  for (const char* keyword : {" asm(", " asm volatile("}) {
    for (size_t at; (at = text.find(keyword)) != string::npos;) {
      const size_t length = afterBrackets(text, text.find('(', at)) - at;
      text.replace(at, length, " " + callOf(text.substr(at, length)));
    }
  }
  return text;
}

// A kernel may lie within an #if, so a macro beside it says whether it was compiled.
string withEntries(string text) {
  const string marker = "\nKERNEL ", bounds = "__launch_bounds__";
  string entries;
  for (size_t line = 0; (line = text.find(marker, line)) != string::npos;) {
    string limits = "1024";
    size_t at = line + marker.size();
    if (text.compare(at, bounds.size(), bounds) == 0) {
      const size_t open = at + bounds.size(), end = afterBrackets(text, open);
      limits = text.substr(open + 1, end - open - 2), at = end + 1;
    }
    const string name = text.substr(at, text.find('(', at) - at), mark = "\n#define HAS_KERNEL_" + name;
    entries += "\n#ifdef HAS_KERNEL_" + name + "\nEMULATE_ENTRY(" + name + ", " + limits + ")\n#endif";
    text.insert(line, mark), line += mark.size() + 1;
  }
  return text + entries;
}

string contents(FILE* file) {
  string all;
  char part[1 << 14];
  for (size_t length; (length = fread(part, 1, sizeof part, file)) > 0;) all.append(part, length);
  return all;
}

// Most kernels run once on a few elements, so compiling is all of their cost. Those of tiles do enough to repay more.
const char* optimisation(const string& text) {
  for (const char* heavy : {"\"fused/attention.cu\"", "\"fused/mma.cuh\"", "\"fused/quantized.cu\""}) {
    if (text.find(heavy) != string::npos) return "-O1";
  }
  return setting("EMULATED_OPTIMISE", 0) ? "-O1" : "-O0";
}

}  // namespace

extern "C" {

int nvrtcVersion(int* major, int* minor) { return *major = VERSION_MAJOR, *minor = 0, NVRTC_SUCCESS; }
int nvrtcGetNumSupportedArchs(int* count) { return *count = std::size(CAPABILITIES), NVRTC_SUCCESS; }
int nvrtcGetSupportedArchs(int* all) { return memcpy(all, CAPABILITIES, sizeof CAPABILITIES), NVRTC_SUCCESS; }

int nvrtcCreateProgram(Program** program, const char* source, const char*, int, const char**, const char**) {
  return *program = new Program{source}, NVRTC_SUCCESS;
}

int nvrtcDestroyProgram(Program** program) { return delete *program, NVRTC_SUCCESS; }

// emulate.mjs defines COMPILER, the command with its fixed flags, and FOLDER, for files of passage.
int nvrtcCompileProgram(Program* program, int count, const char** options) {
  const string architecture = strrchr(options[count - 1], '_') + 1;
  string path = FOLDER "/kernel-XXXXXX";
  FILE* file = fdopen(mkstemp(path.data()), "w");
  fputs(withEntries(withoutPtx(program->source)).c_str(), file);
  fclose(file);
  const string library = path + ".so", flags = " -D__CUDA_ARCH__=" + architecture + "0 " + optimisation(program->source);
  FILE* compiler = popen(("exec " COMPILER + flags + " -x c++ '" + path + "' -o '" + library + "' 2>&1").c_str(), "r");
  program->log = contents(compiler);
  pclose(compiler), unlink(path.c_str());
  if (!(file = fopen(library.c_str(), "r"))) return NVRTC_ERROR_COMPILATION;
  const string code = contents(file);
  const size_t length = code.size();
  program->image = string((const char*)&length, sizeof length) + code;
  fclose(file), unlink(library.c_str());
  return NVRTC_SUCCESS;
}

int nvrtcGetProgramLogSize(Program* program, size_t* bytes) { return *bytes = program->log.size() + 1, NVRTC_SUCCESS; }
int nvrtcGetProgramLog(Program* program, char* to) { return strcpy(to, program->log.c_str()), NVRTC_SUCCESS; }
int nvrtcGetCUBINSize(Program* program, size_t* bytes) { return *bytes = program->image.size(), NVRTC_SUCCESS; }
int nvrtcGetCUBIN(Program* program, char* to) { return program->image.copy(to, string::npos), NVRTC_SUCCESS; }
int nvrtcGetPTXSize(Program* program, size_t* bytes) { return nvrtcGetCUBINSize(program, bytes); }
int nvrtcGetPTX(Program* program, char* to) { return nvrtcGetCUBIN(program, to); }
}
