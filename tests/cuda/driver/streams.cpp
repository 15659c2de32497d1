#include "cuda/driver/streams.h"

#include <algorithm>
#include <utility>

namespace tensmith::stand_in {
namespace {

constexpr Handle kLegacyStream = 1, kPerThreadStream = 2;
constexpr int kCaptureGlobal = 0, kCaptureRelaxed = 2;

thread_local int thread_capture_mode = kCaptureGlobal;

struct Event : Object {
  static constexpr const char* kName = "event";
  std::shared_ptr<Work> work;
  bool captured = false;
  std::weak_ptr<Graph> capture;
};

std::map<uint64_t, std::shared_ptr<Work>>& pending() {
  static auto* const all = new std::map<uint64_t, std::shared_ptr<Work>>;
  return *all;
}

std::vector<std::shared_ptr<Stream>>& all_streams() {
  static auto* const all = new std::vector<std::shared_ptr<Stream>>;
  // A destroyed stream orders others until its work is done.
  std::erase_if(*all, [](const auto& stream) {
    return stream.use_count() == 1 && (stream->last == nullptr || stream->last->done);
  });
  return *all;
}

Handle add_stream(const std::shared_ptr<Stream>& stream) {
  const Handle handle = add_object(stream);
  all_streams().push_back(stream);
  return handle;
}

Result result_of(Violation::Kind kind) {
  if (kind == Violation::Kind::illegal_address) return ILLEGAL_ADDRESS;
  if (kind == Violation::Kind::misaligned_address) return MISALIGNED_ADDRESS;
  return kind == Violation::Kind::deadlock ? LAUNCH_TIMEOUT : LAUNCH_FAILED;
}

void perform(Work& work) {
  Context& context = driver().contexts.at(work.device);
  try {
    if (work.action && context.fault == SUCCESS) work.action();
  } catch (const Violation& violation) {
    context.fault = result_of(violation.kind);
    count("violations");
    report(violation.what());
  }
  work.done = true;
  work.action = nullptr;
  pending().erase(work.number);
}

// Runs the work and all that it comes after, in one of the orders that are allowed.
void finish(const std::shared_ptr<Work>& target) {
  std::vector<std::shared_ptr<Work>> stack{target};
  while (!stack.empty()) {
    const std::shared_ptr<Work> work = stack.back();
    if (work != nullptr && !work->after.empty()) {
      std::ranges::shuffle(work->after, driver().random);
      stack.insert(stack.end(), work->after.begin(), work->after.end());
      work->after.clear();
      continue;
    }
    if (work != nullptr && !work->done) perform(*work);
    stack.pop_back();
  }
}

// The streams that this one is ordered with, itself included.
std::vector<std::shared_ptr<Stream>> partners_of(const Stream& stream) {
  std::vector<std::shared_ptr<Stream>> partners;
  for (const auto& other : all_streams()) {
    if (other.get() == &stream || (other->device == stream.device && other->blocking &&
                                   stream.blocking && (other->legacy || stream.legacy))) {
      partners.push_back(other);
    }
  }
  return partners;
}

std::shared_ptr<Work> append(Stream& stream, Action action, std::shared_ptr<Work> after) {
  static uint64_t numbers = 0;
  auto work =
      std::make_shared<Work>(Work{std::move(action), {std::move(after)}, stream.device, ++numbers});
  for (const auto& partner : partners_of(stream)) {
    partner->capture_is_invalid |= partner->capture != nullptr;
    require(partner->capture == nullptr, STREAM_CAPTURE_IMPLICIT,
            "the legacy stream would wait for one that is capturing");
    work->after.push_back(partner->last);
  }
  return stream.last = pending()[work->number] = work;
}

void wait_for(const std::shared_ptr<Work>& work, int device) {
  count("synchronizations");
  finish(work);
  require_no_fault(device);
}

// Work is found unfinished once, so that a loop of queries ends.
void poll(const std::shared_ptr<Work>& work, int device) {
  require(work == nullptr || work->done || std::exchange(work->polled, true), NOT_READY);
  finish(work);
  require_no_fault(device);
}

std::shared_ptr<Event> uncaptured_event(Handle handle) {
  auto event = object<Event>(handle);
  require(!event->captured, CAPTURED_EVENT, "the event was last recorded in a capture");
  return event;
}

}  // namespace

std::shared_ptr<Stream> stream_of(Handle handle) {
  if (handle > kPerThreadStream) return local_object<Stream>(handle);
  static auto* const defaults = new std::map<std::pair<int, uint64_t>, Handle>;
  const bool legacy = handle <= kLegacyStream;
  Handle& known = (*defaults)[{current_device(), legacy ? 0 : thread_number()}];
  if (!driver().objects.contains(known)) {
    auto stream = std::make_shared<Stream>();
    stream->implicit = true;
    stream->legacy = legacy;
    known = add_stream(stream);
  }
  return object<Stream>(known);
}

std::shared_ptr<Work> enqueue(Handle handle, Action action, std::shared_ptr<Work> after) {
  const auto stream = stream_of(handle);
  if (action) driver().counters.at("last_stream") = handle;
  if (stream->capture == nullptr) return append(*stream, std::move(action), std::move(after));
  require(!stream->capture_is_invalid, STREAM_CAPTURE_INVALIDATED);
  std::vector<Graph::Node>& nodes = stream->capture->nodes;
  nodes.push_back({std::move(action)});
  if (nodes.size() > 1) nodes.back().after = {nodes.size() - 2};
  return nullptr;
}

const std::map<uint64_t, std::shared_ptr<Work>>& pending_work() { return pending(); }

void finish_device(int device) {
  auto all = std::make_shared<Work>(Work{.device = device});
  for (const auto& stream : all_streams()) {
    if (stream->device == device) all->after.push_back(stream->last);
  }
  finish(all);
}

void synchronize_stream(Handle handle) {
  const auto stream = stream_of(handle);
  require_no_capture(*stream);
  wait_for(stream->legacy ? append(*stream, nullptr, nullptr) : stream->last, stream->device);
}

void synchronize_context() {
  for (const auto& stream : all_streams()) {
    if (stream->device == current_device()) require_no_capture(*stream);
  }
  finish_device(current_device());
  wait_for(nullptr, current_device());
}

void require_no_capture(Stream& stream) {
  stream.capture_is_invalid |= stream.capture != nullptr;
  require(stream.capture == nullptr, STREAM_CAPTURE_UNSUPPORTED,
          "this is not allowed while a stream is capturing");
}

void require_safe_for_captures() {
  if (thread_capture_mode == kCaptureRelaxed) return;
  for (const auto& stream : all_streams()) {
    if (stream->capturing_thread == thread_number()
            ? stream->capture_mode != kCaptureRelaxed
            : stream->capture_mode == kCaptureGlobal && thread_capture_mode == kCaptureGlobal) {
      require_no_capture(*stream);
    }
  }
}

extern "C" {

Result cuStreamCreate(Handle* handle, unsigned flags) {
  return serve(__func__, Needs::context, [&] {
    require(flags <= 1, INVALID_VALUE, "unknown flags");
    auto stream = std::make_shared<Stream>();
    stream->blocking = flags == 0;
    given(handle) = add_stream(stream);
  });
}

Result cuStreamDestroy_v2(Handle stream) {
  return serve(__func__, Needs::context, [&] { destroy<Stream>(stream); });
}

Result cuStreamSynchronize(Handle stream) {
  return serve(__func__, Needs::context, [&] {
    require_safe_for_captures();
    synchronize_stream(stream);
  });
}

Result cuStreamQuery(Handle handle) {
  return serve(__func__, Needs::context, [&] {
    const auto stream = stream_of(handle);
    require_no_capture(*stream);
    poll(stream->last, stream->device);
  });
}

Result cuStreamWaitEvent(Handle handle, Handle event_handle, unsigned flags) {
  return serve(__func__, Needs::context, [&] {
    require(flags == 0, INVALID_VALUE, "the stand-in takes no flags");
    const auto stream = stream_of(handle);
    const auto event = object<Event>(event_handle);
    const bool within = event->captured
                            ? stream->capture && event->capture.lock() == stream->capture
                            : !stream->capture || !event->work;
    stream->capture_is_invalid |= !within && stream->capture != nullptr;
    require(within, STREAM_CAPTURE_ISOLATION, "the wait crosses the border of a capture");
    enqueue(handle, nullptr, event->work);
  });
}

Result cuStreamBeginCapture_v2(Handle handle, int mode) {
  return serve(__func__, Needs::context, [&] {
    const auto stream = stream_of(handle);
    require(!stream->legacy, STREAM_CAPTURE_UNSUPPORTED, "the legacy stream cannot capture");
    require(stream->capture == nullptr, ILLEGAL_STATE, "the stream is capturing already");
    stream->capture = std::make_shared<Graph>();
    stream->capture_is_invalid = false;
    stream->capture_mode = mode;
    stream->capturing_thread = thread_number();
  });
}

Result cuStreamEndCapture(Handle handle, Handle* graph) {
  return serve(__func__, Needs::context, [&] {
    const auto stream = stream_of(handle);
    require(stream->capture != nullptr, ILLEGAL_STATE, "the stream is not capturing");
    const auto captured = std::exchange(stream->capture, nullptr);
    given(graph) = 0;
    require(!stream->capture_is_invalid, STREAM_CAPTURE_INVALIDATED);
    *graph = add_object(captured);
  });
}

Result cuStreamIsCapturing(Handle handle, int* status) {
  return serve(__func__, Needs::context, [&] {
    const auto stream = stream_of(handle);
    for (const auto& partner : partners_of(*stream)) {
      require(partner == stream || partner->capture == nullptr, STREAM_CAPTURE_IMPLICIT);
    }
    given(status) = stream->capture == nullptr ? 0 : 1 + stream->capture_is_invalid;
  });
}

Result cuThreadExchangeStreamCaptureMode(int* mode) {
  return serve(__func__, Needs::initialization, [&] {
    require(given(mode) >= 0 && *mode <= kCaptureRelaxed, INVALID_VALUE, "an unknown mode");
    std::swap(*mode, thread_capture_mode);
  });
}

Result cuEventCreate(Handle* event, unsigned flags) {
  return serve(__func__, Needs::context, [&] {
    require(flags <= 3, INVALID_VALUE, "unknown flags");
    given(event) = add_object(std::make_shared<Event>());
  });
}

Result cuEventDestroy_v2(Handle event) {
  return serve(__func__, Needs::context, [&] { destroy<Event>(event); });
}

Result cuEventRecord(Handle handle, Handle stream) {
  return serve(__func__, Needs::context, [&] {
    const auto event = local_object<Event>(handle);
    event->work = enqueue(stream, nullptr);
    event->capture = stream_of(stream)->capture;
    event->captured = event->work == nullptr;
  });
}

Result cuEventSynchronize(Handle handle) {
  return serve(__func__, Needs::context, [&] {
    require_safe_for_captures();
    const auto event = uncaptured_event(handle);
    wait_for(event->work, event->device);
  });
}

Result cuEventQuery(Handle handle) {
  return serve(__func__, Needs::context, [&] {
    require_safe_for_captures();
    const auto event = uncaptured_event(handle);
    poll(event->work, event->device);
  });
}

}  // extern "C"
}  // namespace tensmith::stand_in
