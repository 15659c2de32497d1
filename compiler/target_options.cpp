#include "compiler/target_options.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <set>

#include "compiler/device_program.h"
#include "compiler/model_function.h"
#include "compiler/quantization/quantization.h"
#include "ir/error.h"
#include "ir/suggestion.h"

namespace tensmith {

std::vector<Target> find_targets(std::string_view names) {
  std::set<std::string> sorted;
  for (const absl::string_view name : absl::StrSplit(std::string(names), ',')) {
    sorted.emplace(absl::StripAsciiWhitespace(name));
  }
  std::vector<Target> targets;
  for (const std::string& name : sorted) {
    Target target = find_target(name);
    if (std::ranges::count(targets, target.name, &Target::name) == 0) {
      targets.push_back(std::move(target));
    }
  }
  return targets;
}

std::vector<Target> targets_of(const CompileOptions& options) {
  check_quantization_options(options);
  model_function(options.name);  // refuses a bad one before any work
  std::vector<Target> targets = find_targets(options.target);
  require_choice("precision", options.precision, kPrecisions);
  std::optional<DType> mixed_type;
  if (options.precision == "bf16" || options.precision == "fp16") {
    mixed_type = options.precision == "bf16" ? DType::bf16 : DType::f16;
  }
  if (options.precision == "tf32" && std::ranges::none_of(targets, &Target::is_gpu)) {
    fail("the precision tf32 needs a CUDA target, such as cuda:sm_80, but the target is ",
         targets.front().name);
  }
  for (Target& target : targets) {
    target.mixed_type = mixed_type;
    target.allows_short_terms = !options.quantize.empty() || mixed_type;
    target.allows_tf32 = options.precision == "tf32" && target.is_gpu();
    if (target.is_gpu()) require_device_compiler(target);
  }
  return targets;
}

Target target_of(const CompileOptions& options) {
  if (find_targets(options.target).size() > 1) {
    fail("only a package holds several targets, such as '", options.target,
         "'; choose one, or write a file whose name ends in .tsm");
  }
  return targets_of(options).front();
}

}  // namespace tensmith
