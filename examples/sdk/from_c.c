/* Loads the module in argv[1], and calls it on the app's own buffers. */
#include <kiln/c_api.h>
#include <stdio.h>

int main(int argc, char** argv) {
  double x[] = {3, 4}, length = 0, unit[2] = {0};
  int64_t shape[] = {2};
  const DLDevice host = {kDLCPU, 0};
  const DLDataType f64 = {kDLFloat, 64, 1};
  const DLTensor inputs[] = {{x, host, 1, f64, shape}};
  const DLTensor outputs[] = {{&length, host, 0, f64}, {unit, host, 1, f64, shape}};

  KilnFunction* norm = NULL;
  KilnStatus status = kiln_load(argc > 1 ? argv[1] : "norm.kmod", NULL, &norm);
  if (status == KILN_OK) status = kiln_call(norm, inputs, 1, outputs, 2, NULL);
  kiln_free(norm);
  if (status != KILN_OK) {
    fprintf(stderr, "%s\n", kiln_last_error());
    return 1;
  }
  printf("%g (%g, %g)\n", length, unit[0], unit[1]);
  return 0;
}
