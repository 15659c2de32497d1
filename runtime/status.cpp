#include "runtime/status.h"

#include <stdio.h>

#include "runtime/dtypes.h"

namespace tensmith::runtime {

Failure::Failure(TensmithError* error, TensmithStatus status) : error_(error), status_(status) {
  if (error_) error_->message[0] = '\0';
}

Failure& Failure::operator<<(char character) {
  if (error_ && length_ + 1 < sizeof error_->message) {
    error_->message[length_++] = character;
    error_->message[length_] = '\0';
  }
  return *this;
}

Failure& Failure::operator<<(const char* text) {
  for (; text && *text; ++text) *this << *text;
  return *this;
}

Failure& Failure::operator<<(int64_t number) {
  char text[24];
  snprintf(text, sizeof text, "%lld", static_cast<long long>(number));
  return *this << text;
}

Failure& Failure::operator<<(const TensmithTensorInfo& info) {
  *this << dtype_name(info.dtype) << '[';
  for (int64_t axis = 0; axis < info.rank; ++axis) {
    *this << (axis > 0 ? ", " : "");
    if (info.sizes[axis] >= 0) {
      *this << info.sizes[axis];
    } else {
      *this << info.size_texts[axis];
    }
  }
  return *this << ']';
}

Failure& Failure::operator<<(const TensmithTensor& tensor) {
  *this << dtype_name(tensor.dtype) << '[';
  for (int32_t axis = 0; axis < tensor.rank; ++axis) {
    *this << (axis > 0 ? ", " : "") << tensor.sizes[axis];
  }
  return *this << ']';
}

TensmithStatus out_of_memory(TensmithError* error, int64_t bytes) {
  return Failure(error, TENSMITH_OUT_OF_MEMORY) << "cannot allocate " << bytes << " bytes";
}

}  // namespace tensmith::runtime
