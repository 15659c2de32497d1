// The AMX instructions that kernels use, after Intel's manual, for registers of the greatest size.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { registers = 8, side = 16, row_bytes = 64 };

typedef union {
  uint8_t unsigned_bytes[row_bytes];
  int8_t signed_bytes[row_bytes];
  uint16_t halves[2 * side];
  uint32_t words[side];
  float floats[side];
} Row;

static __thread Row tiles[registers][side];
static __thread int is_configured;

static Row* tile(uint8_t number) {
  if (!is_configured) abort();
  return tiles[number];
}

static float from_bf16(uint16_t half) {
  const Row row = {.words = {(uint32_t)half << 16}};
  return row.floats[0];
}

void amx_ldtilecfg(const uint8_t* configuration) {
  uint8_t greatest[64] = {1};
  for (int number = 0; number < registers; ++number) {
    greatest[16 + (2 * number)] = row_bytes;
    greatest[48 + number] = side;
  }
  is_configured = memcmp(configuration, greatest, sizeof greatest) == 0;
}

void amx_tilerelease(void) { is_configured = 0; }

void amx_tilezero(uint8_t number) {
  for (int row = 0; row < side; ++row) tile(number)[row] = (Row){{0}};
}

void amx_tileloadd64(uint8_t number, const uint8_t* memory, int64_t stride) {
  for (int at = 0; at < side * row_bytes; ++at) {
    const int row = at / row_bytes;
    tile(number)[row].unsigned_bytes[at % row_bytes] = memory[(row * stride) + (at % row_bytes)];
  }
}

void amx_tilestored64(uint8_t number, uint8_t* memory, int64_t stride) {
  for (int at = 0; at < side * row_bytes; ++at) {
    const int row = at / row_bytes;
    memory[(row * stride) + (at % row_bytes)] = tile(number)[row].unsigned_bytes[at % row_bytes];
  }
}

void amx_tdpbusd(uint8_t sums, uint8_t terms, uint8_t factors) {
  for (int at = 0; at < side * side; ++at) {
    const int row = at / side;
    const int column = at % side;
    for (int step = 0; step < 4 * side; ++step) {
      tile(sums)[row].words[column] +=
          tile(terms)[row].unsigned_bytes[step] *
          tile(factors)[step / 4].signed_bytes[(4 * column) + (step % 4)];
    }
  }
}

void amx_tdpbf16ps(uint8_t sums, uint8_t terms, uint8_t factors) {
  for (int at = 0; at < side * side; ++at) {
    const int row = at / side;
    const int column = at % side;
    for (int step = 0; step < 2 * side; ++step) {
      tile(sums)[row].floats[column] +=
          from_bf16(tile(terms)[row].halves[step]) *
          from_bf16(tile(factors)[step / 2].halves[(2 * column) + (step % 2)]);
    }
  }
}
