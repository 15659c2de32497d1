// Builds the message of a failure in the caller's buffer.
#pragma once

#include "runtime/tensmith_model.h"

namespace tensmith::runtime {

// Converts to its status, so that `return Failure(...) << "text";` does all.
class Failure {
 public:
  explicit Failure(TensmithError* error, TensmithStatus status = TENSMITH_INVALID_ARGUMENT);

  Failure& operator<<(char character);
  Failure& operator<<(const char* text);
  Failure& operator<<(int64_t number);
  Failure& operator<<(const TensmithTensorInfo& info);  // "f32[batch, 384]"
  Failure& operator<<(const TensmithTensor& tensor);    // "f32[2, 384]"

  operator TensmithStatus() const { return status_; }

 private:
  TensmithError* error_;  // may be null
  TensmithStatus status_;
  size_t length_ = 0;
};

TensmithStatus out_of_memory(TensmithError* error, int64_t bytes);

}  // namespace tensmith::runtime
