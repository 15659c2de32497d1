#include "ir/target.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <unistd.h>

#include <algorithm>

#include "ir/error.h"
#include "ir/suggestion.h"
#include "ir/system/host_processor.h"

namespace tensmith {
namespace {

// The cache sizes are those of the smaller processors of each kind.
std::vector<Target> named_targets() {
  Target v2{.name = "x86-64-v2",
            .triple = "x86_64-unknown-linux-gnu",
            .cpu = "x86-64-v2",
            .tune = "generic",
            .l2_bytes = 256 << 10};

  Target v3 = v2;
  v3.name = v3.cpu = "x86-64-v3";
  v3.vector_bytes = 32;
  v3.has_fma = true;
  v3.l2_bytes = 512 << 10;

  Target v4 = v3;
  v4.name = v4.cpu = "x86-64-v4";
  v4.vector_bytes = 64;
  v4.vector_registers = 32;
  v4.has_masked_memory = true;
  v4.l2_bytes = 1 << 20;

  Target arm{.name = "aarch64",
             .architecture = Target::Architecture::aarch64,
             .triple = "aarch64-unknown-linux-gnu",
             .cpu = "generic",
             .tune = "generic",
             .vector_registers = 32,
             .has_fma = true};

  // The multiprocessors are those of an A100 and an H100. Smaller cards have less shared memory.
  auto cuda = [](const std::string& processor, int multiprocessors) {
    return Target{.name = "cuda:" + processor,
                  .architecture = Target::Architecture::cuda,
                  .triple = "nvptx64-nvidia-cuda",
                  .cpu = processor,
                  .tune = processor,
                  .has_fma = true,
                  .cache_line_bytes = 128,
                  .multiprocessors = multiprocessors,
                  .shared_bytes = 99 << 10};
  };
  return {v2, v3, v4, arm, cuda("sm_80", 108), cuda("sm_90", 132)};
}

// What may follow a target's name, after a "+".
struct Extension {
  std::string_view base;
  std::string_view name;
  std::string_view feature;
  Target::ByteDot byte_dot = Target::ByteDot::none;
  bool has_bf16_dot = false;
  bool has_matrix_unit = false;  // which leaves small products to the other extensions
};

constexpr Extension kExtensions[] = {
    {"x86-64-v3", "vnni", "avxvnni", Target::ByteDot::unsigned_by_signed},
    {"x86-64-v4", "vnni", "avx512vnni", Target::ByteDot::unsigned_by_signed},
    {.base = "x86-64-v4", .name = "bf16", .feature = "avx512bf16", .has_bf16_dot = true},
    {.base = "x86-64-v4", .name = "amx", .feature = "amx-tile", .has_matrix_unit = true},
    {"aarch64", "dotprod", "dotprod", Target::ByteDot::signed_by_signed},
    {.base = "aarch64", .name = "bf16", .feature = "bf16", .has_bf16_dot = true},
};

std::string_view base_of(std::string_view name) { return name.substr(0, name.find('+')); }

// The target with just those of its possible extensions that `wants` picks.
Target with_extensions(Target target, auto wants) {
  const std::string base(base_of(target.name));
  target.name = base;
  target.features.clear();
  target.byte_dot = Target::ByteDot::none;
  target.has_bf16_dot = target.has_matrix_unit = false;
  for (const Extension& extension : kExtensions) {
    if (extension.base != base || !wants(extension)) continue;
    target.name += concat("+", extension.name);
    target.features.emplace_back(extension.feature);
    target.byte_dot = std::max(target.byte_dot, extension.byte_dot);
    target.has_bf16_dot |= extension.has_bf16_dot;
    target.has_matrix_unit |= extension.has_matrix_unit;
  }
  return target;
}

Target find_base(std::string_view name) {
  std::vector<std::string> choices = {"native"};
  for (Target& target : named_targets()) {
    if (target.name == base_of(name)) return std::move(target);
    choices.push_back(target.name);
  }
  fail("unknown target '", name, "'", did_you_mean(base_of(name), choices), "; the choices are ",
       absl::StrJoin(choices, ", "));
}

void check_extension(std::string_view target, std::string_view name) {
  std::vector<std::string> choices;
  for (const Extension& extension : kExtensions) {
    if (extension.base != base_of(target)) continue;
    if (extension.name == name) return;
    choices.push_back(concat("+", extension.name));
  }
  fail("unknown extension '+", name, "'", did_you_mean(concat("+", name), choices),
       " in the target '", target, "'; ", base_of(target), " takes ",
       choices.empty() ? "none" : absl::StrJoin(choices, ", "));
}

Target native_target() {
  const HostProcessor host = host_processor();
  Target target = with_extensions(find_base(host.target), [&](const Extension& extension) {
    return host_has_feature(extension.feature) && (!extension.has_bf16_dot || host.has_fast_bf16);
  });
  target.tune = host.tune;
  auto read = [](int setting, int64_t& field) {
    if (int64_t value = sysconf(setting); value > 0) field = value;
  };
  read(_SC_LEVEL1_DCACHE_LINESIZE, target.cache_line_bytes);
  read(_SC_LEVEL1_DCACHE_SIZE, target.l1_bytes);
  read(_SC_LEVEL2_CACHE_SIZE, target.l2_bytes);
  return target;
}

}  // namespace

Target find_target(std::string_view name) {
  std::vector<std::string> extensions = absl::StrSplit(std::string(name), '+');
  extensions.erase(extensions.begin());
  Target base = base_of(name) == "native" ? native_target() : find_base(name);
  if (extensions.empty()) return base;
  for (const std::string& extension : extensions) check_extension(name, extension);
  return with_extensions(std::move(base), [&](const Extension& extension) {
    return std::ranges::count(extensions, extension.name) > 0 ||
           std::ranges::count(extensions, "amx") > 0;
  });
}

Target with_only_features(const Target& target, const std::vector<std::string>& features) {
  return with_extensions(target, [&](const Extension& extension) {
    return std::ranges::count(features, extension.feature) > 0;
  });
}

std::vector<std::string> target_names() {
  std::vector<std::string> names = {"native"};
  for (const Target& target : named_targets()) names.push_back(target.name);
  for (const Extension& extension : kExtensions) {
    names.push_back(concat(extension.base, "+", extension.name));
  }
  return names;
}

Target host_of(const Target& target) {
  if (!target.is_gpu()) return target;
  const bool is_x86 =
      find_base(host_processor().target).architecture == Target::Architecture::x86_64;
  return find_target(is_x86 ? "x86-64-v2" : "aarch64");
}

}  // namespace tensmith
