/* Calls the model of tests/python/test_serving.py, and compares with the answers that it wrote.
 *
 * All numbers are small integers, so sums are exact in any order. The programs run in the folder
 * that holds "answers", "model.so" and each version of the weights. */
#pragma once

#include <dirent.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "model.h"

#define REQUIRE(condition) ((condition) ? (void)0 : give_up(#condition, __LINE__))

static inline void give_up(const char* condition, int line) {
  fprintf(stderr, "line %d: %s\n", line, condition);
  _exit(1);
}

enum { VERSIONS = 3, ROWS = 4096, DEPTH = 64, HIDDEN = 160, COLUMNS = 8, OUTPUTS = 3 };
enum { MOST_ROWS = 600 }; /* of a call that is drawn */

static struct {
  float rows[ROWS][DEPTH];
  struct {
    float sums_before[ROWS + 1][HIDDEN];
    float is_picked[ROWS];
    float scores[ROWS][COLUMNS];
  } versions[VERSIONS];
} answers;

static inline void read_answers(void) {
  FILE* file = fopen("answers", "rb");
  REQUIRE(file && fread(&answers, sizeof answers, 1, file) == 1 && fgetc(file) == EOF);
  fclose(file);
}

typedef struct Call {
  int64_t first, count; /* of the rows */
  TensmithTensor outputs[OUTPUTS];
  TensmithError error;
} Call;

static inline uint32_t draw(uint64_t* seed) {
  *seed = *seed * 6364136223846793005U + 1442695040888963407U;
  return (uint32_t)(*seed >> 33);
}

/* Mostly a few rows or none, and now and then enough for the pool. */
static inline void choose_rows(Call* call, uint64_t* seed) {
  call->count = draw(seed) % (draw(seed) % 16 == 0 ? MOST_ROWS : 24);
  call->first = draw(seed) % (ROWS - call->count + 1);
}

static inline TensmithStatus make_call(TensmithInstance* instance, Call* call,
                                       const TensmithContext* context) {
  const int64_t sizes[] = {call->count, DEPTH};
  const TensmithTensor input = {
      .data = answers.rows + call->first, .dtype = TENSMITH_F32, .rank = 2, .sizes = sizes};
  memset(call->outputs, 0, sizeof call->outputs);
  return tensmith_call(instance, 0, &input, 1, call->outputs, OUTPUTS, context, &call->error);
}

static inline int is_right(const Call* call, int version) {
  const int64_t end = call->first + call->count;
  const float* scores = call->outputs[0].data;
  const float* sums = call->outputs[1].data;
  int64_t picked = 0;
  for (int64_t row = call->first; row < end; ++row) {
    if (answers.versions[version].is_picked[row] == 0) continue;
    if (picked++ == call->outputs[0].sizes[0]) return 0;
    for (int i = 0; i < COLUMNS; ++i) {
      if (*scores++ != answers.versions[version].scores[row][i]) return 0;
    }
  }
  for (int i = 0; i < HIDDEN; ++i) {
    const float before = answers.versions[version].sums_before[call->first][i];
    if (sums[i] != answers.versions[version].sums_before[end][i] - before) return 0;
  }
  return picked == call->outputs[0].sizes[0];
}

/* The model's state counts the calls that succeed. */
static inline int64_t calls_so_far(const Call* call) { return *(int64_t*)call->outputs[2].data; }

static inline TensmithStatus derive_version(const TensmithModel* model, int version,
                                            const TensmithModel** derived, TensmithError* error) {
  static const char* const paths[] = {"0.safetensors", "1.safetensors", "2.safetensors"};
  const TensmithWeightFiles files = {
      .size = sizeof files, .paths = paths + version, .path_count = 1};
  return tensmith_model_derive_from_files(model, &files, NULL, derived, error);
}

static inline long count_entries(const char* folder) {
  DIR* entries = opendir(folder);
  long count = -2;
  REQUIRE(entries);
  while (readdir(entries)) ++count;
  closedir(entries);
  return count;
}

/* Field 0 is the address space, and 1 the resident memory. */
static inline long bytes_of_process(int field) {
  char text[256] = "";
  char* at = text;
  FILE* file = fopen("/proc/self/statm", "r");
  REQUIRE(file && fgets(text, sizeof text, file));
  fclose(file);
  if (field == 1) strtol(at, &at, 10);
  return strtol(at, NULL, 10) * sysconf(_SC_PAGESIZE);
}

/* As a line of JSON. */
static inline void print_usage(void) {
  long mappings = 0;
  FILE* file = fopen("/proc/self/maps", "r");
  REQUIRE(file);
  for (int letter = 0; (letter = fgetc(file)) != EOF;) mappings += letter == '\n';
  fclose(file);
  const struct mallinfo2 heap = mallinfo2();
  printf(
      "{\"heap\": %zu, \"resident\": %ld, \"mappings\": %ld, \"threads\": %ld, \"descriptors\": "
      "%ld}\n",
      heap.uordblks + heap.hblkhd, bytes_of_process(1), mappings, count_entries("/proc/self/task"),
      count_entries("/proc/self/fd"));
}
