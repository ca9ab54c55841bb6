%% Reductions along earlier axes: a task sweeps over a tile of neighbouring columns at a time.
% from "cpu_common.cpp" import head, innermost, nest, statements
% set span = (across[0], "begin", "end")
${head(name, parameters)}${statements(positions, 2)}${nest(rows, 2)}    {
      const int64_t begin = ${across[1]}, end = ${across[2]};
% for sweep in sweeps
% for fold in sweep.folds
      ${fold.combiner}::Total ${fold.name}[${width}];
      for (int64_t lane = 0; lane < end - begin; lane++) ${fold.name}[lane] = ${fold.combiner}::identity();
% endfor
${nest(along, 3)}      {
${innermost(span, sweep.checks, sweep.lines, 4)}      }
% endfor
${innermost(span, closing.checks, closing.lines, 3)}    }
  }
}
