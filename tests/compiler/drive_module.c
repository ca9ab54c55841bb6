// Calls the module in argv[1] at two shapes, with no Python: f(x) = x @ w, and w += 1.
#include <stdio.h>

#include "symgraph.h"

#define TRY(call) \
  if (call) return printf("failed: %s\n", sg_last_error()->message), 1

int main(int argc, char** argv) {
  float x[] = {1, 2, 3, 4, 5, 6}, w[] = {10, 1}, y[3];
  sg_function* f;
  void* storage;
  TRY(sg_open(argv[1], NULL, &f));
  TRY(sg_allocate(0, sizeof w, &storage));
  TRY(sg_upload(0, storage, w, sizeof w));
  TRY(sg_bind(f, 0, storage));

  for (int rows = 1; rows <= 3; rows += 2) {
    sg_array argument = {.data = x, .rank = 2, .shape = {rows, 2}}, result;
    TRY(sg_call(f, &argument, &result, NULL));
    TRY(sg_download(0, y, result.data, result.shape[0] * sizeof(float)));
    for (int i = 0; i < result.shape[0]; i++) printf("%g ", y[i]);
    printf("\n");
    sg_release(0, result.data);
  }

  sg_array wrong = {.data = x, .rank = 2, .shape = {2, 3}}, result;
  if (sg_call(f, &wrong, &result, NULL)) printf("%s\n", sg_last_error()->message);
  TRY(sg_download(0, w, storage, sizeof w));
  printf("%g %g\n", w[0], w[1]);
  sg_close(f);
  sg_release(0, storage);
  return 0;
}
