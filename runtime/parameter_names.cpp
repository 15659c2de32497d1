#include "runtime/parameter_names.h"

#include <string.h>

#include "runtime/generated_code.h"

namespace tensmith::runtime {
namespace {

const ModelDescriptor& descriptor = tensmith_descriptor;

// The report has no white space. A name of the model's own is never a key with such a value, and no
// string holds a bare quote.
const char* contents_after(const char* opening) {
  const char* found = strstr(descriptor.report, opening);
  return found ? found + strlen(opening) : "";
}

// Steps over a string and the mark after it, and tells whether it is `name`. One with a control
// character never is.
bool take_string(const char*& at, const char* name) {
  bool is_equal = true;
  for (++at; *at != '"'; ++at) {
    if (*at == '\\') {
      ++at;
      is_equal &= *at == '"' || *at == '\\';
    }
    is_equal = is_equal && *name++ == *at;
  }
  ++at;
  if (*at == ',' || *at == ':') ++at;
  return is_equal && *name == '\0';
}

bool lists(const char* at, const char* name) {
  while (*at == '"') {
    if (take_string(at, name)) return true;
  }
  return false;
}

template <class Predicate>
int64_t find_parameter(Predicate has_name) {
  for (int64_t stored = 0; stored < descriptor.stored_count; ++stored) {
    const char* known = descriptor.stored[stored].info.name;
    if (known && has_name(known)) return stored;
  }
  return -1;
}

}  // namespace

int64_t parameter_named(const char* name) {
  return name ? find_parameter([&](const char* known) { return strcmp(known, name) == 0; }) : -1;
}

CheckpointNames::CheckpointNames()
    : aliases_(contents_after(R"("parameter_aliases":{)")),
      unsaved_(contents_after(R"("unsaved_parameters":[)")),
      unused_(contents_after(R"("unused_parameters":[)")) {}

int64_t CheckpointNames::find(const char* name) const {
  if (const int64_t stored = parameter_named(name); stored >= 0) return stored;
  for (const char* at = aliases_; *at == '"'; take_string(at, "")) {
    if (!take_string(at, name)) continue;
    return find_parameter([&](const char* known) {
      const char* target = at;
      return take_string(target, known);
    });
  }
  return -1;
}

bool CheckpointNames::is_unused(const char* name) const { return lists(unused_, name); }
bool CheckpointNames::is_unsaved(const char* name) const { return lists(unsaved_, name); }

}  // namespace tensmith::runtime
