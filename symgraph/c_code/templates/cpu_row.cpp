%% Reductions along the last axis: a thread sweeps over one row at a time, in vectors.
% from "cpu_common.cpp" import along_row, head, nest, share, statements, threads
% set outer = ([("part", parts)] if parts else []) + rows
${head(name, parameters)}${threads(threads_if, outer | length)}${nest(outer, 1)}  {
${share(along, parts)-}
% for sweep in sweeps
${statements(sweep.before, 2)-}
% for fold in sweep.folds
    auto ${fold.name} = ${fold.combiner}::identity();
% endfor
% set pragma
simd<% for fold in sweep.folds %> reduction(${fold.reduction} : ${fold.name})<% endfor -%>
% endset
${along_row(along, parts, pragma if vectorize else None)}    {
${statements(sweep.body + sweep.effects, 3)-}
% for fold in sweep.folds
      ${fold.name} = ${fold.combiner}::combine(${fold.name}, ${fold.value});
% endfor
    }
% endfor
${statements(closing.before + closing.effects, 2)}  }
}
