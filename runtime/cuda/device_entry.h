// Calls an entry point on a GPU: brings the caller's tensors there, dense and aligned, and back.
#pragma once

#include "runtime/arguments.h"

namespace tensmith::runtime::cuda {

// `Device::run`. Meanwhile the call's `owner` is the arguments.
void run_entry(const Arguments& arguments, Call& call);

inline const Arguments& arguments_of(const Call& call) {
  return *static_cast<const Arguments*>(call.owner);
}

}  // namespace tensmith::runtime::cuda
