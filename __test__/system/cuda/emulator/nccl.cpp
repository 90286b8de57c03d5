// NCCL, through files in a folder that the ranks share. Where the real one would hang, this one fails: every rank
// must make a collective in the same way, either directly or from the graphs of one capture.

#include <unistd.h>

#include <vector>

#include "runtime.h"

using std::string;

struct UniqueId {
  char folder[128];
};

struct Communicator {
  string folder;
  int size, rank;
  unsigned made = 0, captured = 0;

  string path(unsigned turn, int of) const { return folder + "/" + std::to_string(turn) + "." + std::to_string(of); }
};

namespace {

enum { NCCL_SUCCESS = 0, NCCL_FAILURE = 1 };
enum Type { UINT8 = 1, INT64 = 4, FLOAT32 = 7, FLOAT64 = 8 };
enum Operation { SUM, PRODUCT, MAX, MIN };
typedef std::vector<string> Parts;

// `way` is 0 outside a graph, and otherwise counts the collectives that this rank has captured.
Status exchange(Communicator& group, unsigned way, const void* data, size_t bytes, Parts& parts) {
  const unsigned turn = group.made++;
  const string own = group.path(turn, group.rank);
  FILE* file = fopen((own + "~").c_str(), "w");
  fwrite(&way, sizeof way, 1, file), fwrite(data, 1, bytes, file), fclose(file);
  rename((own + "~").c_str(), own.c_str());
  for (int rank = 0; rank < group.size; rank++) {
    for (int waits = 0; !(file = fopen(group.path(turn, rank).c_str(), "r")); waits++, usleep(1000)) {
      if (waits > 300'000) return refuse(LAUNCH_FAILED, "NCCL: a rank never came");
    }
    unsigned theirs;
    const bool isWhole = fread(&theirs, sizeof way, 1, file) == 1 && fread(parts.emplace_back(bytes, 0).data(), 1, bytes, file) == bytes;
    fclose(file);
    if (!isWhole || theirs != way) return refuse(LAUNCH_FAILED, "NCCL: the ranks did not make a collective in the same way");
  }
  // Every rank has begun this turn, so all have read the last.
  if (turn > 0) unlink(group.path(turn - 1, group.rank).c_str());
  return SUCCESS;
}

int collective(Communicator* group, Stream* stream, const void* from, size_t bytes, std::function<void(const Parts&)> finish) {
  const unsigned way = isCapturing(stream) ? ++group->captured : 0;
  const auto work = [=] {
    Parts parts;
    logEvent(way ? "collective captured" : "collective direct");
    const Status status = exchange(*group, way, from, bytes, parts);
    if (status == SUCCESS) finish(parts);
    return status;
  };
  return enqueue(stream, work) == SUCCESS ? NCCL_SUCCESS : NCCL_FAILURE;
}

template <class T> void reduce(const Parts& parts, Operation operation, T* to) {
  for (size_t i = 0; i < parts[0].size() / sizeof(T); i++) {
    for (size_t rank = 0; rank < parts.size(); rank++) {
      const T a = to[i], b = ((const T*)parts[rank].data())[i];
      to[i] = rank == 0 ? b : operation == SUM ? a + b : operation == PRODUCT ? a * b : operation == MAX ? std::max(a, b) : std::min(a, b);
    }
  }
}

}  // namespace

extern "C" {

int ncclGetVersion(int* version) { return *version = VERSION_MAJOR * 10000 + 2800, NCCL_SUCCESS; }
const char* ncclGetErrorString(int) { return "emulated failure"; }
int ncclCommAbort(Communicator*) { return NCCL_SUCCESS; }

// The folder's name is relative to FOLDER, which could be too long for an id.
int ncclGetUniqueId(UniqueId* id) {
  string path = FOLDER "/nccl-XXXXXX";
  return mkdtemp(path.data()) ? strcpy(id->folder, &path[sizeof FOLDER]), NCCL_SUCCESS : NCCL_FAILURE;
}

int ncclCommInitRank(Communicator** group, int size, UniqueId id, int rank) {
  if (getenv("NCCL_DEBUG")) dprintf(STDOUT_FILENO, "NCCL version 2.28 (emulated)\n");
  return *group = new Communicator{FOLDER "/" + string(id.folder), size, rank}, NCCL_SUCCESS;
}

int ncclAllReduce(const void* from, void* to, size_t count, Type type, Operation operation, Communicator* group, Stream* stream) {
  return collective(group, stream, from, count * (type == FLOAT32 ? 4 : 8), [=](const Parts& parts) {
    if (type == FLOAT32) reduce(parts, operation, (float*)to);
    else if (type == FLOAT64) reduce(parts, operation, (double*)to);
    else reduce(parts, operation, (int64_t*)to);
  });
}

// Weft sends these two as bytes.
int ncclBroadcast(const void* from, char* to, size_t bytes, Type, int root, Communicator* group, Stream* stream) {
  return collective(group, stream, from, bytes, [=](const Parts& parts) { parts[root].copy(to, bytes); });
}

int ncclAllGather(const void* from, char* to, size_t bytes, Type, Communicator* group, Stream* stream) {
  return collective(group, stream, from, bytes, [=](const Parts& parts) {
    for (size_t rank = 0; rank < parts.size(); rank++) parts[rank].copy(to + rank * bytes, bytes);
  });
}
}
