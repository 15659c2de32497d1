/* Gives an AVX2 processor vpdpbusd and vpdpwssd, by carrying them out where they trap. Any other
 * illegal instruction ends the program. */
#define _GNU_SOURCE
#include <cpuid.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

typedef union {
  uint8_t u8[32];
  int8_t i8[32];
  int16_t i16[16];
  uint32_t u32[8];
} Vector;

/* Offsets in what XSAVE writes. A part whose bit in `kInUse` is clear counts as zeros. */
enum { kLowHalves = 160, kInUse = 512, kLowBit = 2, kHighBit = 4, kHalvesBytes = 16 * 16 };
static unsigned high_halves;

static void fill_in_unused(uint8_t* state) {
  if (!(state[kInUse] & kLowBit)) memset(state + kLowHalves, 0, kHalvesBytes);
  if (!(state[kInUse] & kHighBit)) memset(state + high_halves, 0, kHalvesBytes);
  state[kInUse] |= kLowBit | kHighBit;
}

static Vector read_register(const uint8_t* state, int number) {
  Vector vector;
  memcpy(vector.u8, state + kLowHalves + 16 * number, 16);
  memcpy(vector.u8 + 16, state + high_halves + 16 * number, 16);
  return vector;
}

static int64_t general(const greg_t* registers, int number) {
  static const int places[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                               REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                               REG_R12, REG_R13, REG_R14, REG_R15};
  return registers[places[number]];
}

/* Decodes a memory operand, and moves `*next` past it. `x` and `b` extend the register numbers. */
static const void* address(const greg_t* registers, const uint8_t** next, int modrm, int x, int b) {
  int base = modrm & 7;
  int64_t sum = 0;
  const int mode = modrm >> 6, is_relative = mode == 0 && base == 5;
  if (base == 4) {
    const int sib = *(*next)++, index = x | (sib >> 3 & 7);
    if (index != 4) sum = general(registers, index) * (1 << (sib >> 6));
    base = sib & 7;
  }
  const int has_base = mode != 0 || base != 5;
  if (has_base) sum += general(registers, b | base);
  if (mode == 1) sum += (int8_t)*(*next)++;
  if (mode == 2 || !has_base) {
    int32_t displacement;
    memcpy(&displacement, *next, 4);
    *next += 4;
    sum += displacement;
  }
  return is_relative ? *next + sum : (const void*)sum;
}

static void on_illegal_instruction(int signal, siginfo_t* information, void* context) {
  (void)signal;
  (void)information;
  greg_t* registers = ((ucontext_t*)context)->uc_mcontext.gregs;
  uint8_t* state = (uint8_t*)((ucontext_t*)context)->uc_mcontext.fpregs;
  const uint8_t* code = (const uint8_t*)registers[REG_RIP];
  /* VEX.66.0F38.W0, with the opcode 50 for bytes and 52 for words. */
  if (code[0] != 0xc4 || (code[1] & 0x1f) != 2 || (code[2] & 0x83) != 1) abort();
  if (code[3] != 0x50 && code[3] != 0x52) abort();
  const int r = ~code[1] >> 4 & 8, x = ~code[1] >> 3 & 8, b = ~code[1] >> 2 & 8, modrm = code[4];
  const int bytes = code[2] & 4 ? 32 : 16, destination = r | (modrm >> 3 & 7);
  const uint8_t* next = code + 5;

  fill_in_unused(state);
  Vector sums = read_register(state, destination);
  const Vector first = read_register(state, ~code[2] >> 3 & 15);
  Vector second = read_register(state, b | (modrm & 7));
  if (modrm >> 6 != 3) memcpy(&second, address(registers, &next, modrm, x, b), bytes);
  if (code[3] == 0x50) {
    for (int i = 0; i < 32; ++i) sums.u32[i / 4] += (uint32_t)(first.u8[i] * second.i8[i]);
  } else {
    for (int i = 0; i < 16; ++i) sums.u32[i / 2] += (uint32_t)(first.i16[i] * second.i16[i]);
  }
  memset(sums.u8 + bytes, 0, 32 - bytes);
  memcpy(state + kLowHalves + 16 * destination, sums.u8, 16);
  memcpy(state + high_halves + 16 * destination, sums.u8 + 16, 16);
  registers[REG_RIP] = (greg_t)next;
}

__attribute__((constructor)) static void install(void) {
  unsigned size, unused;
  __cpuid_count(0xd, 2, size, high_halves, unused, unused);
  const struct sigaction action = {.sa_sigaction = on_illegal_instruction, .sa_flags = SA_SIGINFO};
  sigaction(SIGILL, &action, NULL);
  setenv("TENSMITH_NUM_THREADS", "1", 1); /* other threads block signals */
}
