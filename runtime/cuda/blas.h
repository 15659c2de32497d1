// Matrix products through cuBLAS, where the machine has it.
#pragma once

#include "runtime/cuda/device_code.h"
#include "runtime/cuda/queue.h"

namespace tensmith::runtime::cuda {

// All zeros has not looked for cuBLAS yet. Both functions need the context.
class Blas {
 public:
  // False after a failure, and also where the generated kernels have to serve.
  bool multiply(Queue& queue, const BlasSizes& sizes, const int64_t* arguments);
  void destroy();

 private:
  bool open(Queue& queue);

  cublasHandle_t handle_;
  bool is_absent_;
};

}  // namespace tensmith::runtime::cuda
