#include "ir/target.h"

#include <unistd.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "ir/error.h"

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

#if defined(__x86_64__)

struct Leaf {
  explicit Leaf(unsigned number) { __get_cpuid_count(number, 0, &eax, &ebx, &ecx, &edx); }
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
};

bool has_all(unsigned word, unsigned bits) { return (word & bits) == bits; }

// The levels of the x86-64 psABI. The compiler's feature test includes the system's support for
// the wider registers.
int host_level() {
  unsigned basic = Leaf(1).ecx;
  unsigned extended = Leaf(0x80000001).ecx;
  if (!has_all(basic,
               bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT | bit_CMPXCHG16B) ||
      !has_all(extended, bit_LAHF_LM)) {
    fail("this processor lacks x86-64-v2, the least that compiled models need; name a target");
  }
  unsigned structured = Leaf(7).ebx;
  if (!__builtin_cpu_supports("avx2") || !has_all(basic, bit_FMA | bit_F16C | bit_MOVBE) ||
      !has_all(structured, bit_BMI | bit_BMI2) || !has_all(extended, bit_LZCNT)) {
    return 2;
  }
  bool wide = __builtin_cpu_supports("avx512f") &&
              has_all(structured, bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL);
  return wide ? 4 : 3;
}

Target host_instruction_set() {
  int level = host_level();
  Target target = find_target(concat("x86-64-v", level));
  if (level > 2 && Leaf(0).ebx == signature_AMD_ebx) target.tune = level == 4 ? "znver4" : "znver3";
  return target;
}

#elif defined(__aarch64__)

Target host_instruction_set() { return find_target("aarch64"); }

#else

Target host_instruction_set() { fail("no target fits this machine's processor; name a target"); }

#endif

Target native_target() {
  Target target = host_instruction_set();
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
  if (name == "native") return native_target();
  std::string choices = "native";
  for (Target& target : named_targets()) {
    if (target.name == name) return std::move(target);
    choices += ", " + target.name;
  }
  fail("unknown target '", name, "'; the choices are ", choices);
}

Target host_of(const Target& target) {
  if (!target.is_gpu()) return target;
  const bool is_x86 = host_instruction_set().architecture == Target::Architecture::x86_64;
  return find_target(is_x86 ? "x86-64-v2" : "aarch64");
}

}  // namespace tensmith
