// The functions and types through which GPU threads cooperate. Each call declares its helper, once,
// and returns its name.
#pragma once

#include "codegen/print/translation_unit.h"

namespace kiln::codegen {

// "reduce_sum_f32".
std::string helper_name(std::string_view stem, ir::Reduction reduction, DType dtype);

// `T f(T value, int span, int stride, T* scratch)`: every thread of the block calls it, and gets
// the reduction over the threads of its own run of `span` that are a multiple of `stride` away. If
// `needs_scratch`, `scratch` is shared memory with an element for each thread.
std::string declare_reduce(TranslationUnit& unit, ir::Reduction reduction, DType dtype);
bool needs_scratch(const TranslationUnit& unit, int span);
// `T f(T value, T* scratch)`: the same out of line, which is quicker to compile.
std::string declare_total(TranslationUnit& unit, ir::Reduction reduction, DType dtype, int span,
                          int stride);

// `void f(T* address, T value)`, for elements of four or eight bytes.
std::string declare_atomic(TranslationUnit& unit, ir::Reduction reduction, DType dtype,
                           bool in_shared);

// `void f(f32* address, f32x4 values)`: adds them to four floats in global memory, from an aligned
// one.
std::string declare_vector_atomic(TranslationUnit& unit);

// `void f(T* buffer, i64 index, int replica, T value)`: updates `buffer[index + replica]`
// atomically. A warp whose threads all have one index, as they do if the indices are sorted, makes
// a single update.
std::string declare_scatter(TranslationUnit& unit, ir::Reduction reduction, DType dtype,
                            bool in_shared);

// `void grid_barrier(u32* arrived, u32& expected)`, for CUDA: returns once all the blocks have
// called it, and their writes can be read. Both numbers start from zero.
void declare_grid_barrier(TranslationUnit& unit);

// A union of `at[width]`, and `raw[words]` of the type `word`, which move in one access each.
struct VectorType {
  std::string name, word;
  int words;
};
VectorType declare_vector(TranslationUnit& unit, DType dtype, int width);

}  // namespace kiln::codegen
