%% Each element by itself. Threads take the outer axes, or shares of the only one.
% from "cpu_common.cpp" import head, nest, statements, threads
${head(name, parameters)-}
% if rows | length == 1 and threads_if
#pragma omp parallel for ${"simd" if vectorize else ""} if (parallel : ${threads_if})
% else
${threads(threads_if, rows[:-1] | length)}${nest(rows[:-1], 1)-}
% if vectorize
#pragma omp simd
% endif
% endif
${nest(rows[-1:], 1)}  {
${statements(closing.before + closing.effects, 2)}  }
}
