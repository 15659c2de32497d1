#include "ir/system/host_processor.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

#include "ir/error.h"

namespace tensmith {

#if defined(__x86_64__)

namespace {

struct Leaf {
  explicit Leaf(unsigned number, unsigned part = 0) {
    __get_cpuid_count(number, part, &eax, &ebx, &ecx, &edx);
  }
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

// Linux tells which registers it can give a process, without giving them yet.
bool has_amx() {
  constexpr int kGetSupportedState = 0x1021;
  constexpr unsigned kTileData = 1U << 18;
  uint64_t state = 0;
  return has_all(Leaf(7).edx, bit_AMXTILE | bit_AMXINT8 | bit_AMXBF16) &&
         syscall(SYS_arch_prctl, kGetSupportedState, &state) == 0 && (state & kTileData) != 0;
}

}  // namespace

HostProcessor host_processor() {
  const int level = host_level();
  const bool is_amd = Leaf(0).ebx == signature_AMD_ebx;
  HostProcessor host{.target = concat("x86-64-v", level), .has_fast_bf16 = is_amd || has_amx()};
  if (level > 2 && is_amd) host.tune = level == 4 ? "znver4" : "znver3";
  return host;
}

bool host_has_feature(std::string_view feature) {
  const Leaf structured(7);
  const unsigned later = structured.eax >= 1 ? Leaf(7, 1).eax : 0;
  return (feature == "avx512vnni" && has_all(structured.ecx, bit_AVX512VNNI)) ||
         (feature == "avxvnni" && has_all(later, bit_AVXVNNI)) ||
         (feature == "avx512bf16" && has_all(later, bit_AVX512BF16)) ||
         (feature == "amx-tile" && has_amx());
}

#elif defined(__aarch64__)

HostProcessor host_processor() {
  constexpr uint64_t kDesignedByArm = 0x41;
  uint64_t identity = 0;
  if (getauxval(AT_HWCAP) & HWCAP_CPUID) asm volatile("mrs %0, midr_el1" : "=r"(identity));
  return {.target = "aarch64", .has_fast_bf16 = (identity >> 24 & 0xff) == kDesignedByArm};
}

bool host_has_feature(std::string_view feature) {
  return (feature == "dotprod" && (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) ||
         (feature == "bf16" && (getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0);
}

#else

HostProcessor host_processor() { fail("no target fits this machine's processor; name a target"); }

bool host_has_feature(std::string_view /*feature*/) { return false; }

#endif

}  // namespace tensmith
