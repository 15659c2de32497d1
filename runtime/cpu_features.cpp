#include "runtime/cpu_features.h"

#include <string.h>

#ifdef __x86_64__
#include <sys/syscall.h>
#include <unistd.h>
#else
#include <sys/auxv.h>
#endif

#include "runtime/status.h"

namespace tensmith::runtime {
namespace {

// A feature is present when the bits of `mask` are all set in one word of the machine's report.
// A name may have several rows.
struct Feature {
  const char* name;
  uint8_t word;
  uint32_t mask;
};

template <class... Positions>
constexpr uint32_t bits(Positions... positions) {
  return ((uint32_t{1} << positions) | ...);
}

#ifdef __x86_64__
enum Word : uint8_t {
  leaf1_c,
  leaf7_b,
  leaf7_c,
  leaf7_d,
  leaf7_1_a,
  extended_c,
  saved,
  word_count
};

// `saved` is XCR0: the registers that the operating system keeps across a context switch.
constexpr uint32_t avx_state = bits(1, 2);
constexpr uint32_t avx512_state = avx_state | bits(5, 6, 7);
constexpr uint32_t v2_leaf1 = bits(0, 9, 13, 19, 20, 23);
constexpr uint32_t v3_leaf1 = v2_leaf1 | bits(12, 22, 27, 28, 29);
constexpr uint32_t v3_leaf7 = bits(3, 5, 8);

constexpr Feature known_features[] = {
    {"x86-64-v2", leaf1_c, v2_leaf1},
    {"x86-64-v2", extended_c, bits(0)},
    {"x86-64-v3", leaf1_c, v3_leaf1},
    {"x86-64-v3", leaf7_b, v3_leaf7},
    {"x86-64-v3", extended_c, bits(0, 5)},
    {"x86-64-v3", saved, avx_state},
    {"x86-64-v4", leaf1_c, v3_leaf1},
    {"x86-64-v4", leaf7_b, v3_leaf7 | bits(16, 17, 28, 30, 31)},
    {"x86-64-v4", extended_c, bits(0, 5)},
    {"x86-64-v4", saved, avx512_state},
    {"avx512vbmi", leaf7_c, bits(1)},
    {"avx512vbmi2", leaf7_c, bits(6)},
    {"avx512vnni", leaf7_c, bits(11)},
    {"avx512fp16", leaf7_d, bits(23)},
    {"avxvnni", leaf7_1_a, bits(4)},
    {"avx512bf16", leaf7_1_a, bits(5)},
    {"amx-tile", leaf7_d, bits(22, 24, 25)},
    {"amx-tile", saved, bits(17, 18)},
};

struct Registers {
  uint32_t a, b, c, d;
};

Registers cpuid(uint32_t leaf, uint32_t subleaf = 0) {
  Registers out{};
  asm("cpuid" : "=a"(out.a), "=b"(out.b), "=c"(out.c), "=d"(out.d) : "a"(leaf), "c"(subleaf));
  return out;
}

void read_machine(uint32_t* words) {
  words[leaf1_c] = cpuid(1).c;
  words[extended_c] = cpuid(0x80000001).c;
  if (cpuid(0).a >= 7) {
    Registers leaf7 = cpuid(7);
    words[leaf7_b] = leaf7.b;
    words[leaf7_c] = leaf7.c;
    words[leaf7_d] = leaf7.d;
    if (leaf7.a >= 1) words[leaf7_1_a] = cpuid(7, 1).a;
  }
  if (words[leaf1_c] & bits(27)) asm volatile("xgetbv" : "=a"(words[saved]) : "c"(0) : "edx");
}
#else
enum Word : uint8_t { capabilities, more_capabilities, word_count };

constexpr Feature known_features[] = {
    {"neon", capabilities, bits(1)},       {"fullfp16", capabilities, bits(9, 10)},
    {"dotprod", capabilities, bits(20)},   {"sve", capabilities, bits(22)},
    {"i8mm", more_capabilities, bits(13)}, {"bf16", more_capabilities, bits(14)},
};

void read_machine(uint32_t* words) {
  words[capabilities] = static_cast<uint32_t>(getauxval(AT_HWCAP));
  words[more_capabilities] = static_cast<uint32_t>(getauxval(AT_HWCAP2));
}
#endif

bool lists(const char* list, const char* name) {
  size_t length = strlen(name);
  for (const char* at = strstr(list, name); at; at = strstr(at + 1, name)) {
    bool starts = at == list || at[-1] == ',' || at[-1] == '+';
    if (starts && (at[length] == ',' || at[length] == '\0')) return true;
  }
  return false;
}

}  // namespace

TensmithStatus check_cpu_features(const char* features, TensmithError* error) {
  uint32_t words[word_count] = {};
  read_machine(words);
  for (const Feature& feature : known_features) {
    if ((words[feature.word] & feature.mask) != feature.mask && lists(features, feature.name)) {
      return Failure(error, TENSMITH_UNSUPPORTED_MACHINE)
             << "this processor lacks " << feature.name
             << ", which the model was compiled for; compile it on this machine, or for an older "
                "target";
    }
  }
#ifdef __x86_64__
  // Linux lets a process use the tile registers once it has asked.
  constexpr int request_permission = 0x1023;
  constexpr int tile_data = 18;
  if (lists(features, "amx-tile") && syscall(SYS_arch_prctl, request_permission, tile_data) != 0) {
    return Failure(error, TENSMITH_UNSUPPORTED_MACHINE)
           << "the system refuses this process the AMX registers, as it does while a thread has a "
              "small alternate signal stack; enlarge that, or compile for x86-64-v4+vnni";
  }
#endif
  return TENSMITH_OK;
}

}  // namespace tensmith::runtime
