%% Reductions along earlier axes: a thread sweeps over a tile of neighbouring columns at a time.
% from "cpu_common.cpp" import along_row, head, nest, share, statements, threads
% set column, width = rows[-1]
% set outer = ([("part", parts)] if parts else []) + rows[:-1] + [("tile", "tiles")]
% macro across_tile(lines)
% if vectorize
#pragma omp simd
% endif
    for (int64_t lane = 0; lane < lanes; lane++) {
      const int64_t ${column} = tile * tile_width + lane;
${statements(lines, 3)-}
% endmacro
${head(name, parameters)}  constexpr int64_t tile_width = 512;
  const int64_t tiles = (${width} + tile_width - 1) / tile_width;
${threads(threads_if, outer | length)}${nest(outer, 1)}  {
    const int64_t lanes = sizes::minimum(tile_width, ${width} - tile * tile_width);
${share(along, parts)-}
% for sweep in sweeps
% for fold in sweep.folds
    ${fold.combiner}::Total ${fold.name}[tile_width];
    for (int64_t lane = 0; lane < lanes; lane++) ${fold.name}[lane] = ${fold.combiner}::identity();
% endfor
${along_row(along, parts, None)}${across_tile(sweep.body + sweep.effects)-}
% for fold in sweep.folds
      ${fold.name}[lane] = ${fold.combiner}::combine(${fold.name}[lane], ${fold.value});
% endfor
    }
% endfor
${across_tile(closing.body + closing.effects)}    }
  }
}
