// Compiled graphs in this process, and operators on concrete tensors, which are such graphs too.
#pragma once

#include <algorithm>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "api/trace.h"
#include "compiler/compile.h"
#include "runtime/tensmith_model.h"

namespace tensmith::api {

// Any number of threads may run it. Calls that update an input take turns.
class Executable {
 public:
  struct UpdatedInput {
    std::string name;
    size_t position = 0;
  };

  explicit Executable(const Graph& graph, const CompileOptions& options = {});

  // The inputs are concrete.
  Tensors run(const Tensors& inputs) const;
  const std::vector<UpdatedInput>& updated_inputs() const { return updated_inputs_; }

 private:
  using Instance = std::unique_ptr<TensmithInstance, void (*)(TensmithInstance*)>;
  Instance take_instance() const;

  std::shared_ptr<const TensmithModel> model_;
  std::vector<UpdatedInput> updated_inputs_;
  mutable std::mutex update_mutex_;
  mutable std::mutex idle_mutex_;
  mutable std::vector<Instance> idle_;
};

// Keeps the items that were used last. Any number of threads may use it.
template <class Item>
class Cache {
 public:
  std::shared_ptr<const Item> find(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    auto found = slots_.find(key);
    if (found == slots_.end()) return nullptr;
    found->second.last_use = ++clock_;
    return found->second.item;
  }

  void store(const std::string& key, std::shared_ptr<const Item> item) {
    const std::scoped_lock lock(mutex_);
    slots_[key] = {std::move(item), ++clock_};
    if (slots_.size() <= kCapacity) return;
    slots_.erase(std::ranges::min_element(slots_, {},
                                          [](const auto& slot) { return slot.second.last_use; }));
  }

 private:
  // A loaded library takes about 7 of the 65,530 mappings that Linux gives a process by default.
  static constexpr size_t kCapacity = 1024;
  struct Slot {
    std::shared_ptr<const Item> item;
    uint64_t last_use = 0;
  };

  std::mutex mutex_;
  std::unordered_map<std::string, Slot> slots_;
  uint64_t clock_ = 0;
};

// Adds to the current trace. Outside any, it traces `build` alone, and compiles and runs that.
// `name` is the origin of its nodes.
Tensors perform(std::string_view name, absl::FunctionRef<Values(Trace&)> build);

}  // namespace tensmith::api
