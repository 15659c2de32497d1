#include "python/loaded_model.h"

#include <algorithm>
#include <span>
#include <utility>

#include "ir/error.h"
#include "python/arrays.h"
#include "python/limited_pool.h"
#include "python/output_memory.h"
#include "python/released_gil.h"
#include "python/signal_poll.h"
#include "runtime/pool.h"

namespace nb = nanobind;

namespace tensmith::python {
namespace {

TensorViews& view(TensorViews& views, const nb::tuple& arrays) {
  if (!views.assign(arrays)) bug("an array reached the runtime without being converted");
  return views;
}

// The tensors that Python describes for `LoadedModel::call_on_gpu`.
class DescribedTensors {
 public:
  DescribedTensors(const nb::list& descriptions, int32_t gpu, const TensmithTensor& for_none) {
    size_t axes = 0;
    for (const nb::handle item : descriptions) axes += item.is_none() ? 0 : rank_of(item);
    numbers_.reserve(2 * axes);
    for (const nb::handle item : descriptions) {
      tensors.push_back(item.is_none() ? for_none : read(nb::cast<nb::tuple>(item), gpu));
    }
  }

  absl::InlinedVector<TensmithTensor, 8> tensors;

 private:
  static size_t rank_of(nb::handle item) { return nb::len(nb::object(item[3])); }

  TensmithTensor read(const nb::tuple& item, int32_t gpu) {
    const bool is_on_gpu = nb::cast<bool>(item[1]);
    return {.data = as_pointer(item[0]),
            .dtype = nb::cast<int32_t>(item[2]),
            .rank = static_cast<int32_t>(rank_of(item)),
            .sizes = append(item[3]),
            .strides = append(item[4]),
            .device = is_on_gpu ? TENSMITH_DEVICE_CUDA : TENSMITH_DEVICE_CPU,
            .device_index = is_on_gpu ? gpu : 0};
  }

  const int64_t* append(nb::handle numbers) {
    const size_t start = numbers_.size();
    for (const nb::handle number : numbers) numbers_.push_back(nb::cast<int64_t>(number));
    return numbers_.data() + start;
  }

  absl::InlinedVector<int64_t, 64> numbers_;
};

}  // namespace

LoadedModel::LoadedModel(const Model& compiled) : LoadedModel(compiled, compiled) {}

LoadedModel::LoadedModel(Model compiled, Model model)
    : compiled_(std::move(compiled)), model_(std::move(model)) {
  inspect();
}

void LoadedModel::inspect() {
  const TensmithModel* model = model_.get();
  while (const TensmithEntryInfo* info = tensmith_entry(model, std::ssize(entries_))) {
    Entry entry{.number = std::ssize(entries_), .output_count = info->output_count};
    for (int64_t i = 0; i < info->output_count; ++i) {
      entry.output_axes += tensmith_output(model, entry.number, i)->rank;
    }
    for (int64_t i = 0; i < info->input_count; ++i) {
      if (tensmith_input(model, entry.number, i)->mutated != 0) entry.mutated_inputs.push_back(i);
    }
    entries_.push_back(std::move(entry));
  }
  has_state_ = tensmith_state(model, 0) != nullptr;
}

const LoadedModel::Entry& LoadedModel::entry_at(size_t number) const {
  if (number >= entries_.size()) fail("the model has no entry point number ", number);
  return entries_[number];
}

void LoadedModel::with_instance(Use use, InstanceAction action, int32_t gpu) {
  TensmithError error;
  TensmithStatus status = TENSMITH_OK;
  if (has_state_) {
    if (!stateful_) stateful_ = std::make_unique<StatefulInstance>(model_, gpu);
    status = stateful_->in_turn(use, action, gpu, error);
  } else {
    Loan instance(idle_[gpu]);
    if (!instance.item()) instance.item() = create_instance(model_, gpu);
    ReleasedGil released;
    SignalPoll poll(released);
    status = action(instance.item().get(), &poll, &error);
    poll.rethrow();
  }
  if (status != TENSMITH_OK) fail(error.message);
}

nb::object LoadedModel::call(size_t entry, const nb::tuple& arrays) {
  TensorViews inputs;
  if (!inputs.assign(arrays)) return nb::none();
  return run(entry_at(entry), arrays, {inputs.data(), arrays.size()});
}

nb::object LoadedModel::call_with_optional(const std::vector<size_t>& positions,
                                           const nb::tuple& arrays) {
  TensorViews views;
  if (!views.assign(arrays)) return nb::none();
  if (positions.size() > arrays.size()) bug("an optional input has no value");
  const size_t required = arrays.size() - positions.size();
  std::vector<TensmithTensor> inputs(views.data(), views.data() + required);
  for (size_t i = 0; i < positions.size(); ++i) {
    inputs.resize(std::max(inputs.size(), required + positions[i] + 1));
    inputs[required + positions[i]] = views.data()[required + i];
  }
  return run(entry_at(0), arrays, inputs);
}

nb::list LoadedModel::call_on_gpu(size_t entry, const nb::list& inputs, const nb::list& outputs,
                                  nb::handle memory) {
  const Entry& called = entry_at(entry);
  if (std::cmp_not_equal(outputs.size(), called.output_count)) bug("an output is not described");
  GpuCall gpu(memory);
  const DescribedTensors given(inputs, gpu.index(), {});
  DescribedTensors wanted(outputs, gpu.index(), gpu.wanted_output());
  absl::InlinedVector<int64_t, 32> sizes(called.output_axes);
  invoke(called, given.tensors, wanted.tensors, sizes.data(), &gpu);
  nb::list provided;
  for (int64_t i = 0; i < called.output_count; ++i) {
    if (outputs[i].is_none()) provided.append(gpu.adopt(wanted.tensors[i]));
  }
  return provided;
}

void LoadedModel::invoke(const Entry& entry, std::span<const TensmithTensor> inputs,
                         std::span<TensmithTensor> outputs, int64_t* sizes, GpuCall* gpu) {
  const auto call = [&](TensmithInstance* instance, SignalPoll* poll, TensmithError* error) {
    TensmithContext context = {sizeof context, runtime::shared_pool(), output_allocator()};
    context.poll = poll;
    const TensmithPool limited = limited_pool(thread_limit);
    if (thread_limit > 0) context.pool = &limited;
    if (gpu != nullptr) gpu->join(context, poll->released());
    const TensmithStatus status =
        tensmith_call(instance, entry.number, inputs.data(), std::ssize(inputs), outputs.data(),
                      entry.output_count, &context, error);
    if (gpu != nullptr) gpu->rethrow();
    if (status != TENSMITH_OK) return status;
    // The instance holds the sizes, and may serve another thread next.
    for (TensmithTensor& output : outputs) {
      std::copy_n(output.sizes, output.rank, sizes);
      output.sizes = std::exchange(sizes, sizes + output.rank);
    }
    return status;
  };
  with_instance(Use::changes_state, call, gpu != nullptr ? gpu->index() : kAnywhere);
}

nb::object LoadedModel::run(const Entry& entry, const nb::tuple& arrays,
                            std::span<const TensmithTensor> inputs) {
  for (int64_t i : entry.mutated_inputs) {
    if (i < std::ssize(inputs) && !is_writable(arrays[i])) {
      fail("input '", tensmith_input(model_.get(), entry.number, i)->name,
           "' is updated in place, but the array is read-only; pass a copy");
    }
  }
  absl::InlinedVector<TensmithTensor, 8> outputs(entry.output_count);
  absl::InlinedVector<int64_t, 32> sizes(entry.output_axes);
  invoke(entry, inputs, outputs, sizes.data(), nullptr);

  int64_t adopted = 0;
  try {
    nb::object result = nb::steal(PyTuple_New(entry.output_count));
    if (!result) throw nb::python_error();
    while (adopted < entry.output_count) {
      int64_t i = adopted++;
      PyTuple_SetItem(result.ptr(), i, adopt_output(outputs[i]).release().ptr());
    }
    return result;
  } catch (...) {
    for (; adopted < entry.output_count; ++adopted) release_output(outputs[adopted].data);
    throw;
  }
}

std::unique_ptr<LoadedModel> LoadedModel::derived_by(Derive derive) const {
  return std::unique_ptr<LoadedModel>(
      new LoadedModel(compiled_, derive_model(*runtime::shared_pool(), derive)));
}

std::unique_ptr<LoadedModel> LoadedModel::derive(const std::vector<std::string>& names,
                                                 const nb::tuple& arrays) const {
  TensorViews values;
  if (view(values, arrays).size() != std::ssize(names)) bug("a parameter has no value");
  std::vector<const char*> texts;
  texts.reserve(names.size());
  for (const std::string& name : names) texts.push_back(name.c_str());
  return derived_by([&, base = model_](auto... rest) {
    return tensmith_model_derive(base.get(), texts.data(), values.data(), values.size(), rest...);
  });
}

std::unique_ptr<LoadedModel> LoadedModel::derive_from_files(
    const std::vector<std::filesystem::path>& paths, const nb::list& renames, bool allow_missing,
    bool allow_unknown) const {
  std::vector<const char*> texts;
  texts.reserve(paths.size());
  for (const std::filesystem::path& path : paths) texts.push_back(path.c_str());
  std::vector<TensmithRename> pairs;
  for (const nb::handle pair : renames) {
    pairs.push_back({nb::cast<const char*>(pair[0]),
                     pair[1].is_none() ? nullptr : nb::cast<const char*>(pair[1])});
  }
  TensmithWeightFiles files = {sizeof files, texts.data(), std::ssize(texts), pairs.data(),
                               std::ssize(pairs)};
  if (allow_missing) files.flags |= TENSMITH_ALLOW_MISSING;
  if (allow_unknown) files.flags |= TENSMITH_ALLOW_UNKNOWN;
  return derived_by([&, base = model_](auto... rest) {
    return tensmith_model_derive_from_files(base.get(), &files, rest...);
  });
}

LoadedModel* LoadedModel::switch_to(LoadedModel& other) {
  const Model model = other.model_;
  if (has_state_) {
    if (stateful_) stateful_->switch_to(model);
    model_ = model;
    return this;
  }
  // That keeps their memory, and shows now whether each GPU has room for the weights.
  other.thread_limit = thread_limit;
  for (auto& [gpu, idle] : idle_) {
    for (size_t left = idle.size(); left > 0 && !idle.empty(); --left) {
      Instance instance = std::move(idle.back());
      idle.pop_back();
      TensmithError error;
      TensmithStatus status = TENSMITH_OK;
      {
        const ReleasedGil released;
        status = tensmith_instance_switch(instance.get(), model.get(), &error);
      }
      (status == TENSMITH_OK ? other.idle_[gpu] : idle).push_back(std::move(instance));
      if (status != TENSMITH_OK) fail(error.message);
    }
  }
  return &other;
}

std::unique_ptr<LoadedModel> LoadedModel::with_fresh_state() const {
  std::unique_ptr<LoadedModel> fresh(new LoadedModel(compiled_, model_));
  fresh->thread_limit = thread_limit;
  return fresh;
}

template <class Copy>
void LoadedModel::copy_state(Use use, const std::vector<std::string>& names,
                             const nb::tuple& arrays, Copy copy) {
  TensorViews views;
  if (view(views, arrays).size() != std::ssize(names)) bug("a state has no array");
  with_instance(use, [&](auto* instance, auto, auto* error) -> TensmithStatus {
    for (size_t i = 0; i < names.size(); ++i) {
      TensmithTensor value = views.data()[i];
      if (TensmithStatus status = copy(instance, names[i].c_str(), &value, error)) return status;
    }
    return TENSMITH_OK;
  });
}

void LoadedModel::read_state(const std::vector<std::string>& names, const nb::tuple& arrays) {
  copy_state(Use::reads_state, names, arrays, tensmith_state_read);
}

void LoadedModel::write_state(const std::vector<std::string>& names, const nb::tuple& arrays) {
  copy_state(Use::changes_state, names, arrays, tensmith_state_write);
}

void LoadedModel::save_state(const std::filesystem::path& path) {
  with_instance(Use::reads_state, [&](auto* instance, auto, auto* error) {
    return tensmith_state_save(instance, path.c_str(), error);
  });
}

void LoadedModel::load_state(const std::filesystem::path& path) {
  with_instance(Use::changes_state, [&](auto* instance, auto, auto* error) {
    return tensmith_state_load(instance, path.c_str(), error);
  });
}

void LoadedModel::reset_state() {
  with_instance(Use::changes_state, [](auto* instance, auto, auto*) {
    tensmith_state_reset(instance);
    return TENSMITH_OK;
  });
}

}  // namespace tensmith::python
