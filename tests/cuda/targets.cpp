// Runs the tests of compiled code on the stand-in driver.
#include "codegen/targets.h"

#include <cstring>

#include "ir/error.h"

extern "C" {
int cuInit(unsigned flags);
int cuDevicePrimaryCtxRetain(void** context, int device);
int cuCtxPushCurrent_v2(void* context);
int cuCtxPopCurrent_v2(void** context);
int cuStreamCreate(void** stream, unsigned flags);
int cuStreamDestroy_v2(void* stream);
int cuMemAlloc_v2(char** address, size_t bytes);
int cuMemFree_v2(char* address);
int cuMemcpyHtoDAsync_v2(char* to, const void* from, size_t bytes, void* stream);
int cuMemcpyDtoHAsync_v2(void* to, const char* from, size_t bytes, void* stream);
const char* stand_in_last_message();
void stand_in_recover();
}

namespace tensmith::testing {
namespace {

void check(int result) {
  if (result != 0) fail("the driver gives ", result, ": ", stand_in_last_message());
}

void* primary_context() {
  static void* const context = [] {
    void* retained = nullptr;
    check(cuInit(0));
    check(cuDevicePrimaryCtxRetain(&retained, 0));
    return retained;
  }();
  return context;
}

// Of three calls, one has all tensors on the device, one has them all on the host, and one has
// every other on the device, aligned to no more than the largest element.
class StandInCall : public DeviceCall {
 public:
  explicit StandInCall(int number) : way_(number % 3) {
    check(cuCtxPushCurrent_v2(primary_context()));
    check(cuStreamCreate(&stream_, kNonBlocking));
  }

  ~StandInCall() override {
    for (char* address : allocations_) cuMemFree_v2(address);
    cuStreamDestroy_v2(stream_);
    cuCtxPopCurrent_v2(nullptr);
    stand_in_recover();
  }

  void place(TensmithTensor& tensor, size_t bytes, bool is_written) override {
    if (way_ == 1 || (way_ == 2 && tensors_++ % 2 == 1)) return;
    const size_t offset = way_ == 2 ? sizeof(double) : 0;
    const Copy& copy = copies_.emplace_back(Copy{
        static_cast<char*>(tensor.data), allocate(offset + bytes) + offset, bytes, is_written});
    check(cuMemcpyHtoDAsync_v2(copy.device, copy.host, bytes, stream_));
    tensor.data = bytes == 0 ? nullptr : copy.device;
    tensor.device = TENSMITH_DEVICE_CUDA;
  }

  void prepare(TensmithContext& context) override {
    context.stream = stream_;
    context.workspace = allocate(context.workspace_bytes);
  }

  void finish() override {
    for (const Copy& copy : copies_) {
      std::string found(copy.bytes, 0);
      check(cuMemcpyDtoHAsync_v2(found.data(), copy.device, copy.bytes, stream_));
      if (copy.is_written) found.copy(copy.host, copy.bytes);
      if (found != std::string_view(copy.host, copy.bytes)) bug("the model wrote to an input");
    }
    if (*stand_in_last_message() != '\0') bug(stand_in_last_message());
  }

 private:
  static constexpr unsigned kNonBlocking = 1;

  struct Copy {
    char* host;
    char* device;
    size_t bytes;
    bool is_written;
  };

  char* allocate(size_t bytes) {
    check(cuMemAlloc_v2(&allocations_.emplace_back(), std::max<size_t>(bytes, 1)));
    return allocations_.back();
  }

  int way_;
  int tensors_ = 0;
  void* stream_ = nullptr;
  std::vector<char*> allocations_;
  std::vector<Copy> copies_;
};

}  // namespace

std::vector<Target> runnable_targets() {
  setenv("TENSMITH_CUDA_DRIVER", STAND_IN_DRIVER, 1);
  setenv("TENSMITH_CUBLAS", STAND_IN_CUBLAS, 1);
  if (const char* only = std::getenv("TENSMITH_TARGET")) return {find_target(only)};
  return {find_target("cuda:sm_80"), find_target("cuda:sm_90")};
}

std::unique_ptr<DeviceCall> start_device_call(int number) {
  return std::make_unique<StandInCall>(number);
}

}  // namespace tensmith::testing
