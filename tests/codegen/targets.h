// Where the tests of compiled code run. A test program links cpu_targets.cpp, or else
// cuda/targets.cpp, with which the same tests run on the stand-in GPU.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "ir/target.h"
#include "runtime/tensmith_model.h"

namespace tensmith::testing {

// TENSMITH_TARGET narrows the list to one name.
std::vector<Target> runnable_targets();

// What one call of a model has on a GPU.
class DeviceCall {
 public:
  virtual ~DeviceCall() = default;
  // May point the tensor at a copy on the device.
  virtual void place(TensmithTensor& tensor, size_t bytes, bool is_written) = 0;
  // Sets the stream, and a workspace of the size that the context states.
  virtual void prepare(TensmithContext& context) = 0;
  // Brings the copies back.
  virtual void finish() = 0;
};

// Null for a CPU. The number of the call varies what goes where.
std::unique_ptr<DeviceCall> start_device_call(int number);

}  // namespace tensmith::testing
