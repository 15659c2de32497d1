#include "codegen/guarded_model.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <deque>

#include "ir/error.h"

namespace tensmith::testing {
namespace {

constexpr std::byte kUnwritten{0xff};  // makes a NaN of every float type
constexpr int32_t kThreads = 3;

// Memory between two inaccessible pages, touching the upper one or the lower one.
class GuardedBlock {
 public:
  GuardedBlock(int64_t bytes, bool at_top) : bytes_(bytes) {
    const int64_t page = sysconf(_SC_PAGESIZE);
    const int64_t usable = round_up(bytes, page).constant();
    void* start = mmap(nullptr, usable + (2 * page), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) bug("out of memory");
    mapping_ = {static_cast<std::byte*>(start), static_cast<size_t>(usable + (2 * page))};
    usable_ = mapping_.subspan(page, usable);
    mprotect(usable_.data(), usable, PROT_READ | PROT_WRITE);
    std::ranges::fill(usable_, kUnwritten);
    offset_ = at_top ? usable - bytes : 0;
  }
  GuardedBlock(const GuardedBlock&) = delete;
  GuardedBlock& operator=(const GuardedBlock&) = delete;
  ~GuardedBlock() { munmap(mapping_.data(), mapping_.size()); }

  std::byte* data() const { return usable_.data() + offset_; }
  void forbid_writes() const { mprotect(usable_.data(), usable_.size(), PROT_READ); }

  bool has_clean_margins() const {
    const auto is_clean = [](std::byte byte) { return byte == kUnwritten; };
    return std::ranges::all_of(usable_.first(offset_), is_clean) &&
           std::ranges::all_of(usable_.subspan(offset_ + bytes_), is_clean);
  }

 private:
  int64_t bytes_;
  int64_t offset_ = 0;
  std::span<std::byte> mapping_;
  std::span<std::byte> usable_;
};

TensmithTensor describe(const TensorData& like, const void* data) {
  return {.data = const_cast<void*>(data),
          .dtype = static_cast<int32_t>(like.dtype) + 1,
          .rank = static_cast<int32_t>(like.sizes.size()),
          .sizes = like.sizes.data()};
}

TensorData copy_of(const TensorData& like, const void* data) {
  TensorData copy = TensorData::zeros(like.dtype, like.sizes);
  std::copy_n(static_cast<const std::byte*>(data), copy.byte_size(),
              const_cast<std::byte*>(copy.bytes.get()));
  return copy;
}

// Runs the tasks backwards, in ranges of the length that `self` points to.
void run_backwards(void* self, TensmithWork work, void* job, int64_t tasks, int64_t /*cycles*/) {
  const int64_t length = *static_cast<const int64_t*>(self);
  for (int64_t end = tasks; end > 0; end -= length) {
    work(job, std::max<int64_t>(end - length, 0), end, static_cast<int32_t>(end % kThreads));
  }
}

}  // namespace

GuardedModel::GuardedModel(const Graph& graph, const Target& target)
    : signature_(graph.signature()), model_(compile(graph, target, {}).load().model) {
  TensmithError error;
  if (tensmith_instance_create(model_.get(), &instance_, &error) != TENSMITH_OK) {
    bug(error.message);
  }
}

Tensors GuardedModel::operator()(const Tensors& inputs, const Tensors& expected) {
  const std::unique_ptr<DeviceCall> device = start_device_call(calls_);
  const bool at_top = calls_ % 3 != 1;
  int64_t range_length = std::array{1 << 30, 1, 3}[calls_++ % 3];
  std::deque<GuardedBlock> blocks;
  std::vector<TensmithTensor> arguments;
  std::vector<const void*> input_data(inputs.size());
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (signature_.inputs[i].initial_state) continue;
    const GuardedBlock& block = blocks.emplace_back(inputs[i].byte_size(), at_top);
    std::copy_n(inputs[i].bytes.get(), inputs[i].byte_size(), block.data());
    const bool is_written = std::ranges::count(signature_.outputs, i, &Output::updates_input) > 0;
    if (!is_written) block.forbid_writes();
    input_data[i] = block.data();
    arguments.push_back(describe(inputs[i], block.data()));
    if (device) device->place(arguments.back(), inputs[i].byte_size(), is_written);
  }
  std::vector<TensmithTensor> results;
  std::vector<const void*> output_data(expected.size());
  for (size_t i = 0; i < expected.size(); ++i) {
    if (signature_.outputs[i].updates_input) continue;
    output_data[i] = blocks.emplace_back(expected[i].byte_size(), at_top).data();
    results.push_back(describe(expected[i], output_data[i]));
    if (device) device->place(results.back(), expected[i].byte_size(), true);
  }

  const TensmithPool pool{sizeof pool, &range_length, kThreads, run_backwards};
  TensmithError error;
  const auto call_with = [&](int64_t workspace_bytes) {
    const int64_t bytes = round_up(workspace_bytes, 64).constant();
    TensmithContext context{.size = sizeof context,
                            .pool = &pool,
                            .workspace = blocks.emplace_back(bytes, at_top).data(),
                            .workspace_bytes = static_cast<size_t>(bytes)};
    if (device) device->prepare(context);
    return tensmith_call(instance_, 0, arguments.data(), std::ssize(arguments), results.data(),
                         std::ssize(results), &context, &error);
  };
  // A call that lacks workspace changes nothing, and tells how much it needs.
  if (call_with(0) != TENSMITH_OK &&
      call_with(tensmith_workspace_needed(instance_)) != TENSMITH_OK) {
    fail(error.message);
  }
  if (device) device->finish();
  if (!std::ranges::all_of(blocks, &GuardedBlock::has_clean_margins)) {
    bug("the model wrote outside a buffer");
  }

  Tensors outputs;
  for (size_t i = 0; i < expected.size(); ++i) {
    const std::optional<int> input = signature_.outputs[i].updates_input;
    const void* data = input ? input_data[*input] : output_data[i];
    if (input && signature_.inputs[*input].initial_state) {
      data = blocks.emplace_back(expected[i].byte_size(), at_top).data();
      TensmithTensor copy = describe(expected[i], data);
      const char* state = signature_.inputs[*input].name.c_str();
      if (tensmith_state_read(instance_, state, &copy, &error) != TENSMITH_OK) bug(error.message);
    }
    outputs.push_back(copy_of(expected[i], data));
  }
  return outputs;
}

}  // namespace tensmith::testing
