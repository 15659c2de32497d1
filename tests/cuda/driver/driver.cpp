// The frame of every call, and the functions through which tests steer and watch the driver.
#include "cuda/driver/driver.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "cuda/driver/streams.h"

namespace tensmith::stand_in {
namespace {

// tests/python/stand_in.py explains both lists.
Driver* make_driver() {
  auto* made = new Driver;
  made->settings = {{"devices", 1},
                    {"capability", 90},
                    {"memory_bytes", int64_t{8} << 30},
                    {"driver_version", 13020},
                    {"seed", 0},
                    {"counts", 0},
                    {"fail_call", 0},
                    {"fail_result", UNKNOWN}};
  for (auto& [name, value] : made->settings) {
    std::string variable = "STAND_IN_" + name;
    std::ranges::transform(variable, variable.begin(), ::toupper);
    if (const char* digits = std::getenv(variable.c_str()))
      value = std::strtoll(digits, nullptr, 0);
  }
  if (const char* name = std::getenv("STAND_IN_FAIL_FUNCTION")) made->failing_function = name;
  made->random.seed(made->settings.at("seed"));
  for (const char* name : {"calls",
                           "mistakes",
                           "violations",
                           "launches",
                           "kernels_run",
                           "graph_launches",
                           "graph_instantiations",
                           "node_updates",
                           "allocations",
                           "pinned_allocations",
                           "bytes_up",
                           "bytes_down",
                           "bytes_across",
                           "synchronizations",
                           "module_loads",
                           "cubin_architecture",
                           "blas_calls",
                           "last_stream",
                           "instructions",
                           "tensor_instructions",
                           "global_requests",
                           "global_bytes",
                           "global_sectors",
                           "shared_requests",
                           "bank_conflicts",
                           "local_accesses"}) {
    made->counters[name] = 0;
  }
  return made;
}

void fail_if_asked(const char* name) {
  Driver& state = driver();
  if (!state.failing_function.empty() && state.failing_function != name) return;
  int64_t& calls_left = state.settings.at("fail_call");
  if (calls_left == 0) return;
  if (--calls_left == 0) throw Refusal{Result(setting("fail_result"))};
}

std::map<std::string, int64_t> all_counters() {
  const Driver& state = driver();
  std::map<std::string, int64_t> all = state.counters;
  all["live_allocations"] = state.allocations.size();
  all["live_bytes"] = all["live_objects"] = all["context_references"] = 0;
  for (const auto& [address, block] : state.allocations) {
    all["live_bytes"] += block.pinned ? 0 : block.bytes;
  }
  for (const auto& [handle, object] : state.objects) all["live_objects"] += !object->implicit;
  for (const auto& [device, context] : state.contexts) {
    all["context_references"] += context.references;
  }
  all["context_depth"] = context_stack().size();
  all["pending"] = pending_work().size();
  return all;
}

// The result lasts until the thread's next such call.
const char* keep(std::string value) {
  thread_local std::string kept;
  kept = std::move(value);
  return kept.c_str();
}

const char* lines_of(const std::map<std::string, int64_t>& values) {
  std::string lines;
  for (const auto& [name, value] : values) lines += text(name, ' ', value, '\n');
  return keep(lines);
}

}  // namespace

// Never destroyed, since libraries call the driver as the process ends.
Driver& driver() {
  static Driver* const state = make_driver();
  return *state;
}

void report(const std::string& message) {
  driver().last_message = message;
  std::fprintf(stderr, "stand-in driver: %s\n", message.c_str());
}

Result serve(const char* name, Needs needs, const std::function<void()>& body) {
  const std::scoped_lock lock(driver().mutex);
  try {
    count("calls");
    fail_if_asked(name);
    require(needs == Needs::nothing || driver().initialized, NOT_INITIALIZED,
            "cuInit has not succeeded");
    if (needs == Needs::context) require_no_fault(current_device());
    body();
    return SUCCESS;
  } catch (const Refusal& refusal) {
    if (!refusal.mistake.empty()) {
      count("mistakes");
      report(text(name, ": ", refusal.mistake));
    }
    return refusal.result;
  } catch (const std::bad_alloc&) {
    return OUT_OF_MEMORY;
  }
}

extern "C" {

Result cuGetErrorName(Result result, const char** name) {
  switch (result) {
    case SUCCESS:
      *name = "CUDA_SUCCESS";
      return SUCCESS;
#define X(known, number)          \
  case known:                     \
    *name = "CUDA_ERROR_" #known; \
    return SUCCESS;
      STAND_IN_RESULTS(X)
#undef X
  }
  *name = nullptr;
  return INVALID_VALUE;
}

Result cuGetErrorString(Result result, const char** description) {
  return cuGetErrorName(result, description);
}

// Both give a line of "name value" for each.
const char* stand_in_settings() {
  const std::scoped_lock lock(driver().mutex);
  return lines_of(driver().settings);
}

const char* stand_in_counters() {
  const std::scoped_lock lock(driver().mutex);
  return lines_of(all_counters());
}

// False if there is no such setting.
bool stand_in_set(const char* name, int64_t value) {
  const std::scoped_lock lock(driver().mutex);
  if (!driver().settings.contains(name)) return false;
  driver().settings[name] = value;
  if (std::string_view(name) == "seed") driver().random.seed(value);
  return true;
}

void stand_in_fail_only(const char* function) {
  const std::scoped_lock lock(driver().mutex);
  driver().failing_function = function;
}

// `edit`, unless null, gives the text to load in place of each module's.
void stand_in_edit_ptx(const char* (*edit)(const char*)) {
  const std::scoped_lock lock(driver().mutex);
  driver().edit_ptx = edit;
}

const char* stand_in_last_message() {
  const std::scoped_lock lock(driver().mutex);
  return keep(driver().last_message);
}

// Drops the work and the fault of each failed context. A real driver needs a new process for that.
void stand_in_recover() {
  const std::scoped_lock lock(driver().mutex);
  for (auto& [device, context] : driver().contexts) {
    if (context.fault != SUCCESS) finish_device(device);
    context.fault = SUCCESS;
  }
  driver().last_message.clear();
}

}  // extern "C"
}  // namespace tensmith::stand_in
