#include "python/instance.h"

#include "ir/error.h"
#include "python/released_gil.h"

namespace tensmith::python {

TensmithStatus create_instance(const Model& model, int32_t gpu, Instance& instance,
                               TensmithError& error) {
  TensmithInstance* made = nullptr;
  const TensmithStatus status = gpu == kAnywhere
                                    ? tensmith_instance_create(model.get(), &made, &error)
                                    : tensmith_instance_create_on(model.get(), gpu, &made, &error);
  instance.reset(made);
  return status;
}

Instance create_instance(const Model& model, int32_t gpu) {
  Instance instance;
  TensmithError error;
  if (create_instance(model, gpu, instance, error) != TENSMITH_OK) fail(error.message);
  return instance;
}

Model derive_model(const TensmithPool& pool, Derive derive) {
  const ReleasedGil released;
  const TensmithContext context = {sizeof context, &pool};
  const TensmithModel* derived = nullptr;
  TensmithError error;
  if (derive(&context, &derived, &error) != TENSMITH_OK) fail(error.message);
  return {derived, tensmith_model_release};
}

}  // namespace tensmith::python
