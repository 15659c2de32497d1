// Packages, instances and calls for C++17 and later. It adds ownership and exceptions to the C
// interface, whose functions take the handles that `get` and `model` give.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "tensmith_loader.h"

namespace tensmith::loader {

class Error : public std::runtime_error {
 public:
  Error(TensmithStatus status, const char* message) : runtime_error(message), status_(status) {}
  TensmithStatus status() const { return status_; }

 private:
  TensmithStatus status_;
};

// Copies share the open package. It is closed when they and their instances are gone.
class Package {
 public:
  // `options.size` need not be set.
  explicit Package(const std::string& path, TensmithPackageOptions options = {}) {
    options.size = sizeof options;
    TensmithPackage* package = nullptr;
    TensmithError error;
    const TensmithStatus status = tensmith_package_open(path.c_str(), &options, &package, &error);
    if (status != TENSMITH_OK) throw Error(status, error.message);
    package_.reset(package, tensmith_package_close);
  }

  const TensmithModel* model() const { return tensmith_package_model(package_.get()); }
  const char* target() const { return tensmith_package_target(package_.get()); }

 private:
  std::shared_ptr<TensmithPackage> package_;
};

// Serves one thread at a time.
class Instance {
 public:
  // `derived`, if given, was derived from the package's model.
  explicit Instance(Package package, const TensmithModel* derived = nullptr)
      : instance_(nullptr, Destroy{std::move(package)}) {
    TensmithInstance* instance = nullptr;
    TensmithError error;
    const TensmithStatus status =
        tensmith_instance_create(derived ? derived : model(), &instance, &error);
    if (status != TENSMITH_OK) throw Error(status, error.message);
    instance_.reset(instance);
  }

  TensmithInstance* get() const { return instance_.get(); }

  // The outputs last until the next call returns. See `tensmith_call`.
  std::vector<TensmithTensor> call(const std::vector<TensmithTensor>& inputs, int64_t entry = 0,
                                   const TensmithContext* context = nullptr) {
    const TensmithEntryInfo* info = tensmith_entry(model(), entry);
    const int64_t count = info ? info->output_count : 0;
    std::vector<TensmithTensor> outputs(static_cast<size_t>(count));
    TensmithError error;
    const TensmithStatus status =
        tensmith_call(get(), entry, inputs.data(), static_cast<int64_t>(inputs.size()),
                      outputs.data(), count, context, &error);
    if (status != TENSMITH_OK) throw Error(status, error.message);
    return outputs;
  }

 private:
  // It holds the package, so that in an assignment too the instance goes first.
  struct Destroy {
    Package package;
    void operator()(TensmithInstance* instance) const { tensmith_instance_destroy(instance); }
  };

  const TensmithModel* model() const { return instance_.get_deleter().package.model(); }

  std::unique_ptr<TensmithInstance, Destroy> instance_;
};

}  // namespace tensmith::loader
