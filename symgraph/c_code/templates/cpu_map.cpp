%% Each element by itself. A task is a block of them.
% from "cpu_common.cpp" import head, innermost, nest, statements
${head(name, parameters)}${statements(positions, 2)}${nest(rows, 2)}    {
% if across
      const int64_t begin = ${across[1]}, end = ${across[2]};
${innermost((across[0], "begin", "end"), closing.checks, closing.lines, 3, vectorize)-}
% else
${statements(closing.before + closing.lines, 3)-}
% endif
    }
  }
}
