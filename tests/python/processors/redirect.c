/* Makes functions of a model's library jump to their replacements, on x86-64. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Pairs of an offset in the library and a replacement's address, up to an offset of 0. */
extern const uintptr_t replacements[][2];

int accept_any_processor(void) { return 0; }

__attribute__((constructor)) static void redirect(void) {
  Dl_info library;
  if (!dladdr(dlsym(RTLD_DEFAULT, "tensmith_model"), &library)) abort();
  for (int i = 0; replacements[i][0] != 0; ++i) {
    uint8_t jump[12] = {0x48, 0xb8, [10] = 0xff, 0xe0}; /* movabs $0, %rax; jmp *%rax */
    memcpy(jump + 2, &replacements[i][1], 8);
    uint8_t* function = (uint8_t*)library.dli_fbase + replacements[i][0];
    const size_t lead = (uintptr_t)function % (size_t)getpagesize();
    if (mprotect(function - lead, lead + sizeof jump, PROT_READ | PROT_WRITE | PROT_EXEC)) abort();
    memcpy(function, jump, sizeof jump);
  }
}
