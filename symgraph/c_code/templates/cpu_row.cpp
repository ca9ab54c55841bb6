%% Reductions along the last axis: a task sweeps over one row at a time.
%% A sweep writes a strip of each fold's terms down, and then folds that, both in vectors.
%% With tallies, a task is a part, which also sums up the columns of its rows.
% from "cpu_common.cpp" import head, innermost, nest, statements
% set counter, begin, end = along[-1]
${head(name, parameters)}${statements(positions, 2)-}
% for tally in tallies
    ${tally.combiner}::Total ${tally.name}[${length}];
    for (auto& total : ${tally.name}) total = ${tally.combiner}::identity();
% endfor
${nest(rows, 2)}    {
% for sweep in sweeps
${statements(sweep.before, 3)-}
% for fold in sweep.folds
      auto ${fold.name} = ${fold.combiner}::identity();
% endfor
% if sweep.folds
${nest(along[:-1], 3)}      for (int64_t begin = ${begin}, last = ${end}; begin < last; begin += ${width}) {
        const int64_t end = ${"begin + " ~ width if is_even else "sizes::minimum(begin + " ~ width ~ ", last)"};
% for fold in sweep.folds if not fold.dense
        ${fold.type} ${fold.name}_terms[${width}];
% endfor
${innermost((counter, "begin", "end"), sweep.checks, sweep.lines, 4)}        const int64_t ${counter} = begin;
% for fold in sweep.folds
        fold_strip<${fold.combiner}>(${fold.name}, ${fold.dense or fold.name ~ "_terms"}, end - begin);
% endfor
      }
% else
${nest(along[:-1], 3)}      {
${innermost(along[-1], sweep.checks, sweep.lines, 4)}      }
% endif
% endfor
${statements(closing.before + closing.lines, 3)}    }
% if tallies
${nest(along, 2)}    {
${statements(tallies | map(attribute="store"), 3)}    }
% endif
  }
}
