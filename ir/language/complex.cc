// Putting complex numbers together, and taking them apart.
#include "base/dtypes.h"
#include "base/fail.h"
#include "ir/primitives.h"

namespace kiln {

Value complex(const Value& real, const Value& imag) {
  const DType common = result_type({real, imag});
  if (is_complex(common)) fail(ErrorKind::Type, "the parts of a complex number must be real");
  const DType dtype = real_dtype(promote(common, DType::C64));
  const Graph graph = ir::builder_of({real, imag});
  return pointwise("complex_number", {graph.number(real).astype(dtype), imag.astype(dtype)});
}

Value real(const Value& z) {
  return is_complex(z.dtype()) ? pointwise("real_part", {z}) : z.astype(z.dtype());
}

Value imag(const Value& z) {
  return is_complex(z.dtype()) ? pointwise("imaginary_part", {z}) : zeros_like(z);
}

Value conj(const Value& z) { return is_complex(z.dtype()) ? complex(real(z), -imag(z)) : real(z); }

Value angle(const Value& z) { return arctan2(imag(z), real(z)); }

Value ir::to_pairs(const Value& z) { return stack({real(z), imag(z)}, -1); }

Value ir::from_pairs(const Value& pairs) {
  return complex(pairs[{ellipsis, 0}], pairs[{ellipsis, 1}]);
}

}  // namespace kiln
