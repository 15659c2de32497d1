// An instance's state as a safetensors file.
#pragma once

#include "runtime/tensmith_model.h"

namespace tensmith::runtime {

TensmithStatus save_state(const TensmithInstance* handle, const char* path, TensmithError* error);
TensmithStatus load_state(TensmithInstance* handle, const char* path, TensmithError* error);

}  // namespace tensmith::runtime
