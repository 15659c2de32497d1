/* Calls a model on each set of inputs in the standard input, and writes the outputs, which have
 * 4-byte elements. A tensor is its dtype, rank, sizes and byte count as int64, then its data. */
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

static void* take(int64_t bytes) {
  void* data = malloc((size_t)bytes + 1);
  if (fread(data, 1, (size_t)bytes, stdin) != (size_t)bytes) exit(2);
  return data;
}

static TensmithTensor read_tensor(void) {
  const int64_t* head = take(16);
  const int64_t* sizes = take(8 * (head[1] + 1));
  return (TensmithTensor){.data = take(sizes[head[1]]),
                          .dtype = (int32_t)head[0],
                          .rank = (int32_t)head[1],
                          .sizes = sizes};
}

static void write_tensor(TensmithTensor tensor) {
  const int64_t head[] = {tensor.dtype, tensor.rank};
  int64_t bytes = 4;
  for (int axis = 0; axis < tensor.rank; ++axis) bytes *= tensor.sizes[axis];
  fwrite(head, 8, 2, stdout);
  fwrite(tensor.sizes, 8, (size_t)tensor.rank, stdout);
  fwrite(&bytes, 8, 1, stdout);
  fwrite(tensor.data, 1, (size_t)bytes, stdout);
}

int main(void) {
  TensmithInstance* instance = NULL;
  TensmithError error;
  TensmithStatus status = tensmith_instance_create(tensmith_model(), &instance, &error);
  while (status == TENSMITH_OK && ungetc(getc(stdin), stdin) != EOF) {
    TensmithTensor inputs[MODEL_INPUT_COUNT];
    TensmithTensor outputs[MODEL_OUTPUT_COUNT] = {{0}};
    for (int i = 0; i < MODEL_INPUT_COUNT; ++i) inputs[i] = read_tensor();
    status = tensmith_call(instance, 0, inputs, MODEL_INPUT_COUNT, outputs, MODEL_OUTPUT_COUNT,
                           NULL, &error);
    for (int i = 0; i < MODEL_OUTPUT_COUNT && status == TENSMITH_OK; ++i) write_tensor(outputs[i]);
  }
  if (status != TENSMITH_OK) fputs(error.message, stderr);
  return status;
}
