// A recorded call in Chrome's trace event format, which Perfetto opens.
#pragma once

#include <string>

#include "tools/profile/recorder.h"

namespace tensmith::tools {

// One track has the call and its launches. Each thread has one with its shares of them.
std::string format_trace(const Recorder& recorder, Interval call, const std::string& title);

}  // namespace tensmith::tools
