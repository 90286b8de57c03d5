// cuBLASLt, as three loops. It holds its caller to what that promised, and logs whether tensor cores could have run.

#include <vector>

#include "runtime.h"

namespace {

enum Result { OK = 0, BAD_VALUE = 7, EXECUTION_FAILED = 13, NOT_SUPPORTED = 15 };
enum Type { F32 = 0, F64 = 1, F16 = 2, BF16 = 14 };

size_t bytesOf(Type type) { return type == F64 ? 8 : type == F32 ? 4 : 2; }

double load(Type type, const void* data, size_t i) {
  if (type == F64) return ((const double*)data)[i];
  return type == F32 ? ((const float*)data)[i] : widen16(((const uint16_t*)data)[i], type == BF16);
}

void store(Type type, void* data, size_t i, double value) {
  if (type == F64) ((double*)data)[i] = value;
  else if (type == F32) ((float*)data)[i] = value;
  else ((uint16_t*)data)[i] = emulatorNarrow(value, type == BF16);
}

// Matrices are stored by columns.
struct Layout {
  Type type;
  uint64_t rows, columns;
  int64_t leading, batchStride = 0;
  int32_t batches = 1;

  bool holds(const void* data) const {
    return isDeviceMemory(data, ((batches - 1) * batchStride + (columns - 1) * leading + rows) * bytesOf(type));
  }

  bool isAligned(const void* data) const {
    return (uintptr_t(data) | leading * bytesOf(type) | batchStride * bytesOf(type)) % 16 == 0;
  }

  // One matrix's columns, or with `byRows` its rows, one after another.
  std::vector<double> lines(const void* data, int batch, bool byRows) const {
    std::vector<double> all(rows * columns);
    for (size_t column = 0; column < columns; column++) {
      for (size_t row = 0; row < rows; row++) {
        all[byRows ? row * columns + column : column * rows + row] = load(type, data, batch * batchStride + column * leading + row);
      }
    }
    return all;
  }
};

struct Operation {
  Type scaleType;
  int32_t transposeA = 0, transposeB = 0;
  uint32_t epilogue = 1;
  const void* bias = nullptr;
};

struct Preference {
  uint64_t workspaceBytes = 0;
  uint32_t reductions = 0, alignments[4] = {256, 256, 256, 256};
};

// An algorithm is 64 opaque bytes. Ours remembers what it was chosen for.
struct Heuristic {
  union {
    Preference algorithm;
    uint64_t opaque[8];
  };
  size_t workspaceBytes;
  Result state;
  float waves;
  int reserved[4];
};

template <class T> Result assign(T& field, const void* value, size_t bytes) {
  return bytes == sizeof field ? memcpy(&field, value, bytes), OK : BAD_VALUE;
}

Result reject(const char* reason) { return refuse(INVALID_VALUE, std::string("cuBLASLt: ") + reason), BAD_VALUE; }

}  // namespace

extern "C" {

size_t cublasLtGetVersion() { return VERSION_MAJOR * 10000; }
Result cublasLtCreate(void** handle) { return *handle = malloc(1), OK; }
Result cublasLtDestroy(void* handle) { return free(handle), OK; }

Result cublasLtMatrixLayoutCreate(Layout** layout, Type type, uint64_t rows, uint64_t columns, int64_t leading) {
  if (leading < int64_t(rows)) return reject("a matrix's columns overlap");
  return *layout = new Layout{type, rows, columns, leading}, OK;
}
Result cublasLtMatrixLayoutDestroy(Layout* layout) { return delete layout, OK; }
Result cublasLtMatrixLayoutSetAttribute(Layout* layout, int attribute, const void* value, size_t bytes) {
  enum { BATCH_COUNT = 5, STRIDED_BATCH_OFFSET = 6 };
  if (attribute == BATCH_COUNT) return assign(layout->batches, value, bytes);
  return attribute == STRIDED_BATCH_OFFSET ? assign(layout->batchStride, value, bytes) : NOT_SUPPORTED;
}

Result cublasLtMatmulDescCreate(Operation** operation, int, Type scaleType) { return *operation = new Operation{scaleType}, OK; }
Result cublasLtMatmulDescDestroy(Operation* operation) { return delete operation, OK; }
Result cublasLtMatmulDescSetAttribute(Operation* operation, int attribute, const void* value, size_t bytes) {
  enum { TRANSA = 3, TRANSB = 4, EPILOGUE = 7, BIAS_POINTER = 8 };
  switch (attribute) {
    case TRANSA: return assign(operation->transposeA, value, bytes);
    case TRANSB: return assign(operation->transposeB, value, bytes);
    case EPILOGUE: return assign(operation->epilogue, value, bytes);
    case BIAS_POINTER: return assign(operation->bias, value, bytes);
    default: return NOT_SUPPORTED;
  }
}

Result cublasLtMatmulPreferenceCreate(Preference** preference) { return *preference = new Preference, OK; }
Result cublasLtMatmulPreferenceDestroy(Preference* preference) { return delete preference, OK; }
Result cublasLtMatmulPreferenceSetAttribute(Preference* preference, int attribute, const void* value, size_t bytes) {
  enum { MAX_WORKSPACE_BYTES = 1, REDUCTION_SCHEME_MASK = 3, MIN_ALIGNMENT_A = 5, MIN_ALIGNMENT_D = 8 };
  if (attribute == MAX_WORKSPACE_BYTES) return assign(preference->workspaceBytes, value, bytes);
  if (attribute == REDUCTION_SCHEME_MASK) return assign(preference->reductions, value, bytes);
  if (attribute < MIN_ALIGNMENT_A || attribute > MIN_ALIGNMENT_D) return NOT_SUPPORTED;
  return assign(preference->alignments[attribute - MIN_ALIGNMENT_A], value, bytes);
}

// Two results, so that a compiled function has something to time. As on a T4, bfloat16 has none before sm_80.
Result cublasLtMatmulAlgoGetHeuristic(void*, Operation*, Layout* a, Layout*, Layout*, Layout*, Preference* preference,
                                      int wanted, Heuristic* results, int* count) {
  *count = 0;
  if (setting("EMULATED_BLAS_DECLINES", 0) || (a->type == BF16 && capability() < 80)) return NOT_SUPPORTED;
  for (; *count < std::min(wanted, 2); ++*count) results[*count].algorithm = *preference, results[*count].state = OK;
  return OK;
}

Result cublasLtMatmul(void*, const Operation* operation, const void* alpha, const void* a, const Layout* ofA,
                      const void* b, const Layout* ofB, const void* beta, const void* c, const Layout* ofC, void* d,
                      const Layout* ofD, const Preference* algorithm, void* workspace, size_t workspaceBytes, Stream* stream) {
  enum { EPILOGUE_BIAS = 4 };
  const Operation op = *operation;
  const Layout A = *ofA, B = *ofB, C = *ofC, D = *ofD;
  const size_t m = D.rows, n = D.columns, k = op.transposeA ? A.rows : A.columns;
  const bool agree = (op.transposeA ? A.columns : A.rows) == m && (op.transposeB ? B.rows : B.columns) == n &&
                     (op.transposeB ? B.columns : B.rows) == k && A.batches == D.batches && B.batches == D.batches;
  if (!agree || A.type != B.type) return reject("the matrices do not fit each other");
  const void *operands[] = {a, b, c, d}, *bias = op.epilogue == EPILOGUE_BIAS ? op.bias : nullptr;
  for (int i = 0; i < 4; i++) {
    if (uintptr_t(operands[i]) % algorithm->alignments[i]) return reject("a matrix is less aligned than was promised");
  }
  const double factor = load(op.scaleType, alpha, 0), kept = load(op.scaleType, beta, 0);
  const auto multiply = [=] {
    const bool isHeld = A.holds(a) && B.holds(b) && C.holds(c) && D.holds(d) && isDeviceMemory(workspace, workspaceBytes);
    if (!isHeld || (bias && !isDeviceMemory(bias, m * bytesOf(D.type)))) {
      return refuse(ILLEGAL_ADDRESS, "cuBLASLt: a matrix goes outside its allocation");
    }
    const size_t pack = 16 / bytesOf(A.type);
    const bool isAligned = A.isAligned(a) && B.isAligned(b) && D.isAligned(d) && (A.rows | B.rows | m) % pack == 0;
    logEvent(isAligned ? "product aligned" : "product unaligned");
    for (int batch = 0; batch < D.batches; batch++) {
      const auto rows = A.lines(a, batch, !op.transposeA), columns = B.lines(b, batch, op.transposeB);
      for (size_t j = 0; j < n; j++) {
        for (size_t i = 0; i < m; i++) {
          double sum = 0;
#pragma omp simd reduction(+ : sum)
          for (size_t inner = 0; inner < k; inner++) sum += rows[i * k + inner] * columns[j * k + inner];
          const double old = kept == 0 ? 0 : kept * load(C.type, c, batch * C.batchStride + j * C.leading + i);
          store(D.type, d, batch * D.batchStride + j * D.leading + i, factor * sum + old + (bias ? load(D.type, bias, i) : 0));
        }
      }
    }
    return SUCCESS;
  };
  return enqueue(stream, multiply) == SUCCESS ? OK : EXECUTION_FAILED;
}
}
