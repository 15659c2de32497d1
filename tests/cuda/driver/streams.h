// Work on streams. None of it runs until the host waits for it, and then only what the wait covers,
// so a program that lacks a wait sees stale data.
#pragma once

#include "cuda/driver/driver.h"

namespace tensmith::stand_in {

// May throw a Violation, which fails the context.
using Action = std::function<void()>;

struct Work {
  Action action;
  std::vector<std::shared_ptr<Work>> after;
  int device = 0;
  uint64_t number = 0;
  bool done = false;
  bool polled = false;
};

struct Graph : Object {
  static constexpr const char* kName = "graph";
  struct Node {
    Action action;
    std::vector<size_t> after;  // earlier nodes
  };
  std::vector<Node> nodes;
};

struct Stream : Object {
  static constexpr const char* kName = "stream";
  bool legacy = false;
  bool blocking = true;  // ordered with the legacy stream
  std::shared_ptr<Work> last;

  std::shared_ptr<Graph> capture;  // takes the work while it is set
  bool capture_is_invalid = false;
  int capture_mode = 0;
  uint64_t capturing_thread = 0;
};

// Also takes the handles of the default streams.
std::shared_ptr<Stream> stream_of(Handle handle);

// Gives null if the stream is capturing.
std::shared_ptr<Work> enqueue(Handle handle, Action action, std::shared_ptr<Work> after = nullptr);

const std::map<uint64_t, std::shared_ptr<Work>>& pending_work();
void finish_device(int device);
void synchronize_stream(Handle handle);
void synchronize_context();

// Both spoil the capture, as the real driver does.
void require_no_capture(Stream& stream);
void require_safe_for_captures();

}  // namespace tensmith::stand_in
