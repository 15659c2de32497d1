#include "python/torch_library.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <map>
#include <memory>

#include "compiler/compile.h"
#include "ir/error.h"
#include "python/arrays.h"
#include "python/gpu_call.h"
#include "python/instance.h"
#include "python/output_memory.h"
#include "python/released_gil.h"
#include "python/signal_poll.h"
#include "python/torch_tensors.h"
#include "python/torch_threads.h"
#include "runtime/memory.h"

namespace nb = nanobind;

namespace tensmith::python {
namespace {

// With room to spare, for sizes that grow from call to call.
int64_t with_room(int64_t bytes) { return bytes + (std::min(bytes, INT64_MAX - bytes) / 8); }

struct Workspace {
  int64_t bytes = 0;
  std::shared_ptr<void> memory;

  explicit operator bool() const { return memory != nullptr; }

  bool grow_to(int64_t needed) {
    *this = {};
    const int64_t wanted = with_room(needed);
    void* data = runtime::allocate(wanted);
    if (data == nullptr) return false;
    *this = {wanted, {data, [wanted](void* block) { runtime::release(block, wanted); }}};
    return true;
  }
};

// All libraries share these, so a model of many graphs holds the memory of its largest alone.
std::vector<Workspace>& idle_workspaces() {
  static auto* idle = new std::vector<Workspace>;  // a daemon thread may outlive static objects
  return *idle;
}

// Unlike a LoadedModel it has no state: each call states its seed, so all run side by side.
class TorchLibrary {
 public:
  // There is an order for each input, and then for each output.
  TorchLibrary(const Artifact& artifact, std::vector<AxisOrder> orders)
      : TorchLibrary(artifact.load().model, nullptr, std::move(orders)) {}
  TorchLibrary(const TorchLibrary&) = delete;
  TorchLibrary& operator=(const TorchLibrary&) = delete;

  bool draws() const { return tensmith_state(model_.get(), 0) != nullptr; }

  std::vector<size_t> mutated() const {
    std::vector<size_t> positions;
    for (int64_t i = 0; i < input_count_; ++i) {
      if (infos_[i]->mutated != 0) positions.push_back(i);
    }
    return positions;
  }

  std::unique_ptr<TorchLibrary> with_parameters(const nb::dict& values, int32_t threads) const {
    std::vector<const TensmithTensorInfo*> infos;
    size_t axes = 0;
    while (const TensmithTensorInfo* info = tensmith_parameter(model_.get(), std::ssize(infos))) {
      infos.push_back(info);
      axes += info->rank;
    }
    TorchViews views(infos.size(), axes);
    std::vector<const char*> names;
    for (const TensmithTensorInfo* info : infos) {
      views.append(values[names.emplace_back(info->name)], *info);
    }
    const Model derived = derive_model(torch_pool(threads), [&](auto... rest) {
      return tensmith_model_derive(model_.get(), names.data(), views.data(), std::ssize(names),
                                   rest...);
    });
    return std::unique_ptr<TorchLibrary>(new TorchLibrary(compiled_, derived, orders_));
  }

  // `values` has the inputs and then the outputs. Gives the status, and after it the message of a
  // failure, or an array for each output that is None.
  nb::tuple call(const nb::tuple& values, int32_t threads, uint64_t seed) {
    TorchViews views(infos_.size(), axes_);
    view(values, views);
    TensmithError error;
    Loan instance(idle_);
    TensmithStatus status = prepare(instance.item(), 0, seed, error);
    if (status == TENSMITH_OK) status = run(instance.item().get(), views.data(), threads, error);
    return outcome(status, error, values, views, adopt_output);
  }

  // The same for a CUDA library; see `GpuCall` for `memory`.
  nb::tuple call_on_gpu(const nb::tuple& values, int32_t threads, uint64_t seed,
                        nb::handle memory) {
    GpuCall gpu(memory);
    TorchViews views(infos_.size(), axes_);
    view(values, views);
    for (size_t i = input_count_; i < infos_.size(); ++i) {
      if (values[i].is_none()) views.data()[i] = gpu.wanted_output();
    }
    TensmithError error;
    Loan instance(idle_on_gpus_[gpu.index()]);
    TensmithStatus status = prepare(instance.item(), gpu.index(), seed, error);
    if (status == TENSMITH_OK)
      status = run(instance.item().get(), views.data(), threads, gpu, error);
    return outcome(status, error, values, views, [&](auto& output) { return gpu.adopt(output); });
  }

 private:
  // `derived` may be null.
  TorchLibrary(Model compiled, const Model& derived, std::vector<AxisOrder> orders)
      : compiled_(std::move(compiled)),
        model_(derived ? derived : compiled_),
        orders_(std::move(orders)) {
    const TensmithEntryInfo& entry = *tensmith_entry(model_.get(), 0);
    input_count_ = entry.input_count;
    gpu_workspace_bytes_ = entry.workspace_bytes;
    for (int64_t i = 0; i < entry.input_count + entry.output_count; ++i) {
      infos_.push_back(i < input_count_ ? tensmith_input(model_.get(), 0, i)
                                        : tensmith_output(model_.get(), 0, i - input_count_));
      axes_ += infos_.back()->rank;
    }
    const auto fits = [](const AxisOrder& order, const TensmithTensorInfo* info) {
      return order.empty() || std::ssize(order) == info->rank;
    };
    if (!std::ranges::equal(orders_, infos_, fits)) bug("a library differs from its traced graph");
  }

  void view(const nb::tuple& values, TorchViews& views) const {
    if (values.size() != infos_.size()) bug("a compiled graph got the wrong number of values");
    for (size_t i = 0; i < infos_.size(); ++i) views.append(values[i], *infos_[i], orders_[i]);
  }

  TensmithStatus prepare(Instance& instance, int32_t device_index, uint64_t seed,
                         TensmithError& error) const {
    if (!instance) {
      if (TensmithStatus status = create_instance(model_, device_index, instance, error))
        return status;
    }
    tensmith_seed(instance.get(), seed, 0);
    return TENSMITH_OK;
  }

  template <class Adopt>
  nb::tuple outcome(TensmithStatus status, const TensmithError& error, const nb::tuple& values,
                    TorchViews& views, Adopt adopt) const {
    if (status != TENSMITH_OK) return nb::make_tuple(status, nb::bytes(error.message));
    nb::list provided;
    for (size_t i = input_count_; i < infos_.size(); ++i) {
      if (values[i].is_none()) provided.append(adopt(views.data()[i]));
    }
    return nb::make_tuple(0, provided);
  }

  TensmithStatus call_with(TensmithInstance* instance, TensmithTensor* tensors,
                           const TensmithContext& context, TensmithError& error) const {
    return tensmith_call(instance, 0, tensors, input_count_, tensors + input_count_,
                         std::ssize(infos_) - input_count_, &context, &error);
  }

  // The workspace is PyTorch's for the length of the call. Its allocator then hands that memory to
  // whatever comes next on the stream, so libraries hold none between calls.
  TensmithStatus run(TensmithInstance* instance, TensmithTensor* tensors, int32_t threads,
                     GpuCall& gpu, TensmithError& error) {
    const TensmithPool pool = torch_pool(threads);
    while (true) {
      const int64_t bytes = gpu_workspace_bytes_ < 0 ? 1 : gpu_workspace_bytes_;
      TensmithContext context = {sizeof context, &pool, nullptr,
                                 bytes == 0 ? nullptr : gpu.allocate(bytes),
                                 static_cast<size_t>(bytes)};
      TensmithStatus status = TENSMITH_OK;
      {
        ReleasedGil released;
        SignalPoll poll(released);
        context.poll = &poll;
        gpu.join(context, released);
        status = call_with(instance, tensors, context, error);
        poll.rethrow();
      }
      gpu.rethrow();
      const int64_t needed = tensmith_workspace_needed(instance);
      if (status == TENSMITH_OK || needed <= bytes) return status;
      gpu_workspace_bytes_ = with_room(needed);
    }
  }

  TensmithStatus run(TensmithInstance* instance, TensmithTensor* tensors, int32_t threads,
                     TensmithError& error) const {
    Loan loan(idle_workspaces());
    Workspace& workspace = loan.item();
    const TensmithPool pool = torch_pool(threads);
    ReleasedGil released;
    SignalPoll poll(released);
    if (!workspace) workspace.grow_to(runtime::block_alignment);
    while (true) {
      TensmithContext context = {sizeof context, &pool, output_allocator(), workspace.memory.get(),
                                 static_cast<size_t>(workspace.bytes)};
      context.poll = &poll;
      const TensmithStatus status = call_with(instance, tensors, context, error);
      poll.rethrow();
      const int64_t needed = tensmith_workspace_needed(instance);
      if (status == TENSMITH_OK || !workspace || needed <= workspace.bytes) return status;
      workspace.grow_to(needed);  // if that fails, the instance tries, and words the error
    }
  }

  Model compiled_;  // keeps the code loaded
  Model model_;
  std::vector<AxisOrder> orders_;
  std::vector<const TensmithTensorInfo*> infos_;
  int64_t input_count_ = 0;
  size_t axes_ = 0;
  std::vector<Instance> idle_;
  std::map<int32_t, std::vector<Instance>> idle_on_gpus_;
  int64_t gpu_workspace_bytes_ = -1;  // enough for all calls so far; negative until known
};

}  // namespace

void define_torch_library(nb::module_& module) {
  module.def("load_torch", [](nb::handle tensor_type, const std::string& library) {
    load_tensor_exchange(tensor_type);
    find_openmp(library);
  });
  module.def("supports_operator", supports_aten_operator);
  module.def("any_overlap", any_overlap);
  module.def("fingerprint", fingerprint);
  nb::class_<TorchLibrary>(module, "TorchLibrary")
      .def(nb::init<const Artifact&, std::vector<AxisOrder>>())
      .def_prop_ro("draws", &TorchLibrary::draws)
      .def_prop_ro("mutated", &TorchLibrary::mutated)
      .def("with_parameters", &TorchLibrary::with_parameters)
      .def("call", &TorchLibrary::call)
      .def("call_on_gpu", &TorchLibrary::call_on_gpu);
}

}  // namespace tensmith::python
