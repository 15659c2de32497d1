#include "tools/timer.h"

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>
#include <utility>

#include "ir/error.h"
#include "runtime/dtypes.h"
#include "tools/made_up_inputs.h"

namespace tensmith::tools {
namespace {

constexpr int64_t kFewestRuns = 5;
// Lets caches, workers and the processor's clock settle.
constexpr double kWarmUpSeconds = 0.1;
constexpr size_t kPartBytes = 4096;  // of memory, that are restored together or not at all

}  // namespace

void Samples::add(double value) {
  if (values_.size() < capacity_) values_.emplace_back();
  values_[added_++ % capacity_] = value;
}

double Samples::percentile(size_t percent) const {
  std::vector<double> values = values_;
  const auto wanted = values.begin() + values.size() * percent / 100;
  std::ranges::nth_element(values, wanted);
  return *wanted;
}

Table::value_type describe_machine(const Session& session) {
  if (session.is_on_gpu()) return {"device", "GPU 0, which holds the inputs and outputs"};
  return {"threads", concat(session.threads())};
}

Timer::Timer(Session& session, const MeasureOptions& options)
    : session_(session), options_(options), inputs_(complete_inputs(session, options)) {
  if (session.is_on_gpu()) {
    gpu_.emplace();
    session.leave_outputs_on_gpu();
  }
  for (size_t i = 0; i < inputs_.size(); ++i) {
    TensmithTensor& view = views_.emplace_back(inputs_[i].view());
    const std::span<std::byte> bytes = inputs_[i].bytes();
    if (gpu_) {
      view.device = TENSMITH_DEVICE_CUDA;
      view.data = gpu_->allocate(bytes.size());
      gpu_->upload(view.data, bytes);
    }
    if (session.inputs()[i]->mutated != 0) note_mutated(view.data, bytes);
  }
  if (!gpu_) note_host_state();
}

void Timer::note_mutated(void* place, std::span<const std::byte> original) {
  mutated_.push_back({static_cast<std::byte*>(place), {original.begin(), original.end()}});
}

// A reset would hand a large state's pages back to the system, and each call would be timed
// getting them again.
void Timer::note_host_state() {
  for (int64_t i = 0; const TensmithTensorInfo* state = tensmith_state(session_.model(), i); ++i) {
    TensmithTensor view{};
    TensmithError error;
    if (tensmith_state_read(session_.instance(), state->name, &view, &error) != TENSMITH_OK) {
      fail(error.message);
    }
    const size_t bytes = count_bytes(view.dtype, sizes_of(view));
    note_mutated(view.data, {static_cast<const std::byte*>(view.data), bytes});
  }
}

// Equal calls write the same. Restoring all of a large cache would push the weights out of the
// processor's.
void Timer::keep_changed_parts() {
  for (const auto& [place, original] : std::exchange(mutated_, {})) {
    for (size_t at = 0; at < original.size(); at += kPartBytes) {
      const size_t size = std::min(kPartBytes, original.size() - at);
      if (std::memcmp(place + at, &original[at], size) == 0) continue;
      note_mutated(place + at, {&original[at], size});
    }
  }
}

Interval Timer::call(const TensmithContext* context) {
  for (const auto& [place, original] : mutated_) {
    if (gpu_) {
      gpu_->upload(place, original);
    } else {
      std::ranges::copy(original, place);
    }
  }
  if (gpu_) tensmith_state_reset(session_.instance());
  const Clock::time_point start = Clock::now();
  session_.call(views_, context);
  if (gpu_) gpu_->wait();
  const Clock::time_point end = Clock::now();
  if (!std::exchange(has_called_, true) && !gpu_) keep_changed_parts();
  return {start, end};
}

int64_t Timer::measure(const TensmithContext* context, absl::FunctionRef<void(Interval)> record) {
  const double warm_up = std::min(kWarmUpSeconds, options_.seconds);
  for (const auto start = Clock::now(); seconds_since(start) < warm_up;) call();
  int64_t runs = 0;
  const auto goes_on = [&, start = Clock::now()] {
    if (options_.runs > 0) return runs < options_.runs;
    return runs < kFewestRuns || seconds_since(start) < options_.seconds;
  };
  for (; goes_on(); ++runs) record(call(context));
  return runs;
}

Json Timer::inputs_as_json() const {
  Json inputs = Json::array();
  for (size_t i = 0; i < views_.size(); ++i) {
    const TensmithTensor& tensor = views_[i];
    inputs.push_back({{"name", session_.inputs()[i]->name},
                      {"dtype", runtime::dtype_name(tensor.dtype)},
                      {"shape", std::vector(tensor.sizes, tensor.sizes + tensor.rank)}});
  }
  return inputs;
}

Table Timer::inputs_as_rows() const {
  Table rows;
  for (size_t i = 0; i < views_.size(); ++i) {
    rows.push_back({"input", concat(session_.inputs()[i]->name, ": ",
                                    describe_type(views_[i].dtype, sizes_of(views_[i])))});
  }
  return rows;
}

}  // namespace tensmith::tools
