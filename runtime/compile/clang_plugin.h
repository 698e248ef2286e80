// The C interface of libkiln_clang.so, which holds a private copy of Clang and LLD.
#pragma once

#include <cstddef>

// Compiles C++ with these arguments of `clang -cc1`, and links it. Calls `deliver` once: with a
// shared object if it returns true, and otherwise with the diagnostics. Thread-safe.
extern "C" bool kiln_clang_compile(const char* source, const char* const* arguments, size_t count,
                                   void (*deliver)(void* context, const char* bytes, size_t size),
                                   void* context);
