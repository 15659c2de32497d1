#include "tools/session.h"

#include <absl/strings/str_join.h>
#include <sys/utsname.h>

#include <nlohmann/json.hpp>

#include "compiler/artifact.h"
#include "ir/error.h"
#include "runtime/dtypes.h"
#include "tools/npy.h"
#include "tools/printing.h"

namespace tensmith::tools {
namespace {

// The loader would call a library of another architecture missing.
Artifact open_for_this_machine(const std::string& library) {
  Artifact artifact = Artifact::open(library);
  utsname machine{};
  uname(&machine);
  try {
    const Json report = Json::parse(artifact.report());
    if (report.at("architecture").get<std::string>() != machine.machine) {
      fail("'", library, "' was compiled for ", report.at("target").get<std::string>(),
           " and cannot run on this ", machine.machine, " machine");
    }
  } catch (const Json::exception& error) {
    fail("the report of '", library, "' is damaged: ", error.what());
  }
  return artifact;
}

}  // namespace

Session::Session(const std::string& library)
    : library_(open_for_this_machine(library).path().c_str()) {
  const TensmithModel* model = library_.model();
  if (model == nullptr) fail("cannot load '", library, "': ", library_.error());
  TensmithInstance* instance = nullptr;
  TensmithError error;
  if (tensmith_instance_create(model, &instance, &error) != TENSMITH_OK) fail(error.message);
  instance_.reset(instance);
  const TensmithEntryInfo& entry = *tensmith_entry(model, 0);
  for (int64_t i = 0; i < entry.input_count; ++i) inputs_.push_back(tensmith_input(model, 0, i));
  outputs_.resize(entry.output_count);
}

const TensmithTensorInfo& Session::output(size_t position) const {
  return *tensmith_output(library_.model(), 0, static_cast<int64_t>(position));
}

std::string Session::target() const {
  return Json::parse(tensmith_report(library_.model())).at("target");
}

std::string Session::describe_inputs() const {
  if (inputs_.empty()) return "no inputs";
  return absl::StrJoin(inputs_, ", ", [](std::string* text, const TensmithTensorInfo* input) {
    *text += concat(input->name, ": ", runtime::dtype_name(input->dtype), "[",
                    absl::StrJoin(input->size_texts, input->size_texts + input->rank, ", ",
                                  absl::AlphaNumFormatter()),
                    "]");
  });
}

std::vector<std::optional<Array>> Session::read_inputs(
    const std::vector<std::string>& assignments) const {
  std::vector<std::optional<Array>> arrays(inputs_.size());
  for (const std::string& assignment : assignments) {
    // Both a name and a path may hold '=', so the longest name that fits counts.
    size_t position = 0;
    size_t path_start = 0;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const std::string start = concat(inputs_[i]->name, "=");
      if (start.size() <= path_start || !assignment.starts_with(start)) continue;
      position = i;
      path_start = start.size();
    }
    if (path_start == 0) {
      fail("no input is named '", assignment.substr(0, assignment.find('=')), "'; the model takes ",
           describe_inputs());
    }
    if (arrays[position]) fail("input '", inputs_[position]->name, "' is given twice");
    arrays[position] = read_npy(assignment.substr(path_start));
  }
  return arrays;
}

std::span<const TensmithTensor> Session::call(std::span<const TensmithTensor> inputs,
                                              const TensmithContext* context) {
  TensmithError error;
  if (tensmith_call(instance(), 0, inputs.data(), std::ssize(inputs), outputs_.data(),
                    std::ssize(outputs_), context, &error) != TENSMITH_OK) {
    fail(error.message);
  }
  return outputs_;
}

}  // namespace tensmith::tools
