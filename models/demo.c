/* Classifies the pictures of shapes.txt with the compiled shapes.onnx, and compares the result with
 * what PyTorch gave. `make demo` builds and runs it. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "model.h"

enum { SHAPES = 4, SIDE = 16, PICTURES = 4 };
static const char* const shape_names[SHAPES] = {"circle", "square", "triangle", "cross"};

typedef struct Samples {
  char labels[PICTURES][SIDE + 1];
  float expected[PICTURES][SHAPES];
  char rows[PICTURES][SIDE][SIDE + 1];
  float pixels[PICTURES][SIDE][SIDE];
} Samples;

static int read_samples(FILE* file, Samples* samples) {
  for (int i = 0; i < PICTURES; ++i) {
    if (fscanf(file, "%16s", samples->labels[i]) != 1) return 0;
    for (int shape = 0; shape < SHAPES; ++shape) {
      // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the count is checked.
      if (fscanf(file, "%f", &samples->expected[i][shape]) != 1) return 0;
    }
    for (int y = 0; y < SIDE; ++y) {
      char* row = samples->rows[i][y];
      if (fscanf(file, "%16s", row) != 1 || strlen(row) != SIDE) return 0;
      for (int x = 0; x < SIDE; ++x) samples->pixels[i][y][x] = row[x] == '#' ? 1 : 0;
    }
  }
  return 1;
}

/* All that a program needs to run a model. */
static TensmithStatus classify(float* pixels, float* probabilities, TensmithError* error) {
  const int64_t input_sizes[] = {PICTURES, 1, SIDE, SIDE};
  const int64_t output_sizes[] = {PICTURES, SHAPES};
  const TensmithTensor inputs[MODEL_INPUT_COUNT] = {
      [MODEL_INPUT_IMAGES] = {
          .data = pixels, .dtype = TENSMITH_F32, .rank = 4, .sizes = input_sizes}};
  TensmithTensor outputs[MODEL_OUTPUT_COUNT] = {
      [MODEL_OUTPUT_PROBABILITIES] = {
          .data = probabilities, .dtype = TENSMITH_F32, .rank = 2, .sizes = output_sizes}};

  TensmithInstance* instance = NULL;
  TensmithStatus status = tensmith_instance_create(tensmith_model(), &instance, error);
  if (status != TENSMITH_OK) return status;
  status = tensmith_call(instance, 0, inputs, MODEL_INPUT_COUNT, outputs, MODEL_OUTPUT_COUNT, NULL,
                         error);
  tensmith_instance_destroy(instance);
  return status;
}

static void print_pictures(const Samples* samples) {
  for (int y = 0; y < SIDE; ++y) {
    for (int i = 0; i < PICTURES; ++i) printf("%s   ", samples->rows[i][y]);
    printf("\n");
  }
}

/* Prints the model's answer, and tells whether it is right and is PyTorch's. */
static int check_answer(const float* got, const float* expected, const char* label) {
  int best = 0;
  int matches = 1;
  for (int shape = 0; shape < SHAPES; ++shape) {
    if (got[shape] > got[best]) best = shape;
    matches &= fabsf(got[shape] - expected[shape]) <= 1e-4F * expected[shape];
  }
  printf("%-9s%6.1f%%   ", shape_names[best], 100 * got[best]);
  return matches && strcmp(shape_names[best], label) == 0;
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: %s shapes.txt\n", argv[0]);
    return 2;
  }
  Samples samples;
  FILE* file = fopen(argv[1], "r");
  const int is_read = file != NULL && read_samples(file, &samples);
  if (file != NULL) fclose(file);
  if (!is_read) {
    fprintf(stderr, "error: cannot read %d pictures from %s\n", PICTURES, argv[1]);
    return 1;
  }

  float probabilities[PICTURES][SHAPES];
  TensmithError error;
  if (classify(&samples.pixels[0][0][0], &probabilities[0][0], &error) != TENSMITH_OK) {
    fprintf(stderr, "error: %s\n", error.message);
    return 1;
  }

  print_pictures(&samples);
  int right = 0;
  for (int i = 0; i < PICTURES; ++i) {
    right += check_answer(probabilities[i], samples.expected[i], samples.labels[i]);
  }
  printf("\n\n%d of %d answers are right, and within 1e-4 of PyTorch's.\n", right, PICTURES);
  return right == PICTURES ? 0 : 1;
}
