"""Programs around the manual's fragments of C, which check what each fragment promises."""

PROGRAM = """
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "model.h"

#define CHECK(x) if (!(x)) return printf("failed: %s\\n%s\\n", #x, error.message), 1
#define CALL(on) tensmith_call(on, 0, &input, 1, &output, 1, NULL, &error)
#define FIRST (*(float*)output.data)
#define DRIVER(name) ((int (*)())dlsym(driver, name))

{definitions}

int main(void) {{
  static float pixels[16 * 16];
  const int64_t sizes[] = {{1, 1, 16, 16}};
  TensmithTensor input = {{.data = pixels, .dtype = TENSMITH_F32, .rank = 4, .sizes = sizes}};
  TensmithTensor output = {{0}};
  TensmithInstance* instance = NULL;
  TensmithError error = {{0}};
  TensmithStatus status = tensmith_instance_create(tensmith_model(), &instance, &error);
  CHECK(status == TENSMITH_OK && CALL(instance) == TENSMITH_OK);
  const float before = FIRST;
  CHECK(before > 0 && before < 0.9);
  output = (TensmithTensor){{0}};
  {before}
  {{
    {statements}
    {after}
  }}
  return 0;
}}
"""

UNCHANGED = "CHECK(status == TENSMITH_OK && FIRST == before);"
FIRST_CLASS_WINS = "CHECK(status == TENSMITH_OK && CALL(instance) == TENSMITH_OK && FIRST > 0.999);"

# What stands before and after the fragment that is marked `in=NAME`.
HOSTS = {
    "derive": ("", FIRST_CLASS_WINS),
    "switch": ("TensmithInstance* instances[] = {instance}; int count = 1;", FIRST_CLASS_WINS),
    "poll": (
        """static float enough_to_be_asked[256][16 * 16];
        input.data = enough_to_be_asked;
        input.sizes = (int64_t[]){256, 1, 16, 16};
        cancelled = 1;""",
        "CHECK(status == TENSMITH_INTERRUPTED);",
    ),
    "observer": ("", UNCHANGED),
    "several": ("", f"CHECK(context.pool && encoder != tensmith_model()); {UNCHANGED}"),
    "gpu": (
        """void *driver = dlopen(getenv("TENSMITH_CUDA_DRIVER"), RTLD_NOW), *gpu, *on_gpu, *stream;
        CHECK(!DRIVER("cuDevicePrimaryCtxRetain")(&gpu, 0) && !DRIVER("cuCtxPushCurrent_v2")(gpu));
        CHECK(!DRIVER("cuMemAlloc_v2")(&on_gpu, sizeof pixels));
        CHECK(!DRIVER("cuStreamCreate")(&stream, 0));
        CHECK(!DRIVER("cuMemcpyHtoDAsync_v2")(on_gpu, pixels, sizeof pixels, stream));""",
        """float after = 0;
        CHECK(status == TENSMITH_OK);
        CHECK(!DRIVER("cuMemcpyDtoHAsync_v2")(&after, output.data, sizeof after, stream));
        CHECK(!DRIVER("cuStreamSynchronize")(stream) && after == before);""",
    ),
}


def program(name, fragment):
    """The paragraphs of the fragment that start with `static` stand outside `main`."""
    before, after = HOSTS[name]
    paragraphs = fragment.split("\n\n")
    return PROGRAM.format(
        definitions="\n".join(text for text in paragraphs if text.startswith("static")),
        statements="\n".join(text for text in paragraphs if not text.startswith("static")),
        before=before,
        after=after,
    )
