// Puts a file into the program, as the bytes from `name_begin` to `name_end`.
#pragma once

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names.
#define TENSMITH_EMBED(name, path)                                                   \
  asm(".pushsection .rodata\n.hidden " #name "_begin\n.hidden " #name "_end\n" #name \
      "_begin:\n.incbin \"" path "\"\n" #name "_end:\n.popsection");                 \
  extern "C" [[gnu::visibility("hidden")]] const char name##_begin[], name##_end[]
// NOLINTEND(bugprone-macro-parentheses)
