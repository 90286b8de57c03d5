// The driver's streams, events and graphs. Work runs as it is queued, unless it is being captured.

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime.h"

typedef std::vector<std::function<Status()>> Graph;

struct Capture {
  Graph graph;
  // The stream that began it, and then those that joined by waiting for one of its events.
  std::vector<Stream*> streams;
  bool isInvalid = false;
};

struct Stream {
  std::shared_ptr<Capture> capture;
  // How much work it has given to captures, and how much of that another stream has waited for.
  size_t given = 0, awaited = 0;
};

struct Event {
  std::weak_ptr<Capture> capture;
  Stream* stream;
  size_t given;
  // It is at first said not to be ready, so that the code that waits for one runs too.
  int queries;
};

namespace {

std::atomic<Status> failure = SUCCESS;
thread_local int captures;

Status perform(const std::function<Status()>& work) {
  static std::mutex gpu;
  const std::lock_guard held(gpu);
  if (failure == SUCCESS) failure = work();
  return failure;
}

Status waitFor(const std::shared_ptr<Capture>& capture) {
  if (!capture) return failure;
  capture->isInvalid = true;
  return refuse(CAPTURE_UNSUPPORTED, "the host waited for work that is being captured");
}

}  // namespace

Status enqueue(Stream* stream, std::function<Status()> work) {
  if (!stream->capture) return perform(work);
  stream->capture->graph.push_back(std::move(work)), stream->given++;
  return stream->capture->isInvalid ? CAPTURE_INVALIDATED : SUCCESS;
}

bool isCapturing(Stream* stream) { return stream->capture != nullptr; }
bool isThreadCapturing() { return captures > 0; }

extern "C" {

Status cuStreamCreate(Stream** stream, unsigned) { return *stream = new Stream, SUCCESS; }
Status cuStreamCreateWithPriority(Stream** stream, unsigned flags, int) { return cuStreamCreate(stream, flags); }
Status cuStreamDestroy_v2(Stream* stream) { return delete stream, SUCCESS; }
Status cuStreamSynchronize(Stream* stream) { return waitFor(stream->capture); }

Status cuEventCreate(Event** event, unsigned) { return *event = new Event(), SUCCESS; }
Status cuEventDestroy_v2(Event* event) { return delete event, SUCCESS; }
Status cuEventRecord(Event* event, Stream* stream) { return *event = {stream->capture, stream, stream->given}, SUCCESS; }
Status cuEventSynchronize(Event* event) { return event->queries = 2, waitFor(event->capture.lock()); }
Status cuEventQuery(Event* event) { return event->queries++ < 2 ? NOT_READY : cuEventSynchronize(event); }

Status cuStreamWaitEvent(Stream* stream, Event* event, unsigned) {
  const auto capture = event->capture.lock();
  if (!capture) return stream->capture ? waitFor(stream->capture) : SUCCESS;
  if (!stream->capture) stream->capture = capture, capture->streams.push_back(stream);
  event->stream->awaited = event->given;
  return SUCCESS;
}

Status cuStreamBeginCapture_v2(Stream* stream, int) {
  if (stream->capture) return ILLEGAL_STATE;
  stream->capture = std::make_shared<Capture>(Capture{{}, {stream}}), captures++;
  return SUCCESS;
}

Status cuStreamEndCapture(Stream* origin, Graph** graph) {
  const auto capture = origin->capture;
  if (!capture) return ILLEGAL_STATE;
  captures--;
  Status status = capture->isInvalid ? CAPTURE_INVALIDATED : SUCCESS;
  for (Stream* stream : capture->streams) {
    if (stream != origin && stream->awaited < stream->given) status = CAPTURE_UNJOINED;
    *stream = {};
  }
  *graph = status == SUCCESS ? new Graph(std::move(capture->graph)) : nullptr;
  return status;
}

Status cuGraphInstantiateWithFlags(Graph** executable, Graph* graph, unsigned long long) {
  if (isSetTo("EMULATED_SHORTAGE", "graph")) return OUT_OF_MEMORY;
  return *executable = new Graph(*graph), SUCCESS;
}

Status cuGraphGetNodes(Graph* graph, void*, size_t* count) { return *count = graph->size(), SUCCESS; }
Status cuGraphDestroy(Graph* graph) { return delete graph, SUCCESS; }
Status cuGraphExecDestroy(Graph* graph) { return delete graph, SUCCESS; }

Status cuGraphLaunch(Graph* graph, Stream*) {
  logEvent("graph " + std::to_string(graph->size()));
  for (const auto& work : *graph) perform(work);
  return failure;
}
}
