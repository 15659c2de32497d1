/* Trains the model of export.py to tell three spirals apart, up to a given step. It resumes from
 * the checkpoint if there is one, and writes it at the end. docs/training.md has the commands. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "model.h"

enum { BATCH = 64, CLASSES = 3, REPORT_EVERY = 100 };

/* A batch depends on the step alone, so a resumed run sees what an unbroken one would. */
static void make_batch(int64_t step, float points[BATCH][2], int64_t labels[BATCH]) {
  for (int i = 0; i < BATCH; ++i) {
    const int64_t sample = (step * BATCH) + i;
    const double radius = 0.1 + fmod((double)sample * 0.6180339887, 1);
    labels[i] = sample % CLASSES;
    const double angle = (6 * radius) + ((double)labels[i] * 6.2831853 / CLASSES);
    points[i][0] = (float)(radius * cos(angle));
    points[i][1] = (float)(radius * sin(angle));
  }
}

static TensmithStatus take_step(TensmithInstance* instance, int64_t step, TensmithError* error) {
  float points[BATCH][2];
  int64_t labels[BATCH];
  make_batch(step, points, labels);
  float rate = 0.01F / (1 + ((float)step / 200));
  float loss = 0;

  const int64_t sizes[] = {BATCH, 2};
  const TensmithTensor inputs[] = {
      {.data = points, .dtype = TENSMITH_F32, .rank = 2, .sizes = sizes},
      {.data = labels, .dtype = TENSMITH_I64, .rank = 1, .sizes = sizes},
      {.data = &rate, .dtype = TENSMITH_F32}};
  TensmithTensor output = {.data = &loss, .dtype = TENSMITH_F32};
  const TensmithStatus status = tensmith_call(instance, 0, inputs, 3, &output, 1, NULL, error);
  if (status == TENSMITH_OK && step % REPORT_EVERY == 0) {
    printf("step %lld: loss %.6f\n", (long long)step, loss);
  }
  return status;
}

static TensmithStatus train(TensmithInstance* instance, const char* checkpoint, int64_t steps,
                            TensmithError* error) {
  TensmithStatus status = TENSMITH_OK;
  tensmith_seed(instance, 1, 0);
  if (access(checkpoint, F_OK) == 0) status = tensmith_state_load(instance, checkpoint, error);

  int64_t step = 0;
  TensmithTensor count = {.data = &step, .dtype = TENSMITH_I64};
  if (status == TENSMITH_OK)
    status = tensmith_state_read(instance, "optimizer.step", &count, error);
  for (; status == TENSMITH_OK && step < steps; ++step) status = take_step(instance, step, error);
  return status == TENSMITH_OK ? tensmith_state_save(instance, checkpoint, error) : status;
}

int main(int count, char** arguments) {
  const int64_t steps = count == 3 ? strtoll(arguments[2], NULL, 10) : 0;
  if (steps <= 0) {
    fprintf(stderr, "usage: %s CHECKPOINT.safetensors STEPS\n", arguments[0]);
    return 2;
  }
  TensmithError error;
  TensmithInstance* instance = NULL;
  TensmithStatus status = tensmith_instance_create(tensmith_model(), &instance, &error);
  if (status == TENSMITH_OK) status = train(instance, arguments[1], steps, &error);
  tensmith_instance_destroy(instance);
  if (status != TENSMITH_OK) fprintf(stderr, "error: %s\n", error.message);
  return status == TENSMITH_OK ? 0 : 1;
}
