#include "runtime/thread_count.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/files.h"

namespace tensmith::runtime {
namespace {

int32_t clamp(int64_t count, int32_t limit) {
  if (count < 1) return 1;
  return count < limit ? static_cast<int32_t>(count) : limit;
}

// Reads the digits at `text` and one character after them. Anything else, like "max", gives 0.
int64_t take_number(const char*& text) {
  int64_t number = 0;
  for (; *text >= '0' && *text <= '9'; ++text) {
    if (number < INT64_MAX / 100) number = number * 10 + (*text - '0');
  }
  if (*text) ++text;
  return number;
}

struct Numbers {
  int64_t first;
  int64_t second;
};

Numbers read_numbers(const char* root, const char* controller, const char* group,
                     const char* file) {
  char path[1024];
  char text[64];
  snprintf(path, sizeof path, "%s/%s%s/%s", root, controller, group, file);
  read_text(path, text, sizeof text);
  const char* cursor = text;
  int64_t first = take_number(cursor);
  return {first, take_number(cursor)};
}

// Every enclosing group's quota applies too. In a container only the root may be visible.
// Version 1 is mounted under the names of its controllers, and "cpu" is usually a link to that.
int32_t apply_quotas(const char* root, const char* controllers, char* group, int32_t limit) {
  const auto read_version_1 = [&](const char* mount) {
    return Numbers{read_numbers(root, mount, group, "cpu.cfs_quota_us").first,
                   read_numbers(root, mount, group, "cpu.cfs_period_us").first};
  };
  while (true) {
    Numbers quota =
        *controllers ? read_version_1(controllers) : read_numbers(root, "", group, "cpu.max");
    if (*controllers && quota.second == 0) quota = read_version_1("cpu");
    if (quota.first > 0 && quota.second > 0) limit = clamp(quota.first / quota.second, limit);
    char* slash = strrchr(group, '/');
    if (!slash) return limit;
    *slash = '\0';
  }
}

bool lists_cpu(const char* controllers) {
  for (const char* at = strstr(controllers, "cpu"); at; at = strstr(at + 1, "cpu")) {
    if ((at == controllers || at[-1] == ',') && (at[3] == ',' || at[3] == '\0')) return true;
  }
  return false;
}

int32_t affinity_processors() {
  cpu_set_t masks[8] = {};  // the call fails if the kernel's mask is any wider
  if (sched_getaffinity(0, sizeof masks, masks) != 0) return 1;
  int64_t count = 0;
  for (size_t cpu = 0; cpu < 8 * sizeof masks; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof masks, masks)) ++count;
  }
  return clamp(count, max_threads);
}

// Ends `text` at the first `separator`, and returns what follows, or null.
char* split(char* text, char separator) {
  char* at = text ? strchr(text, separator) : nullptr;
  if (!at) return nullptr;
  *at = '\0';
  return at + 1;
}

}  // namespace

int32_t cgroup_processors(const char* membership, const char* root) {
  char text[16384];  // a dozen lines, which are long in nested containers
  read_text(membership, text, sizeof text);
  int32_t limit = max_threads;
  for (char* line = text; line;) {  // each reads "id:controllers:group"
    char* next = split(line, '\n');
    char* controllers = split(line, ':');
    if (char* group = split(controllers, ':')) {
      if (!*controllers || lists_cpu(controllers))
        limit = apply_quotas(root, controllers, group, limit);
    }
    line = next;
  }
  return limit;
}

int32_t thread_count() {
  if (const char* text = getenv("TENSMITH_NUM_THREADS")) {
    if (int64_t count = take_number(text); count > 0) return clamp(count, max_threads);
  }
  return clamp(affinity_processors(), cgroup_processors("/proc/self/cgroup", "/sys/fs/cgroup"));
}

}  // namespace tensmith::runtime
