%% Reductions along the last axis: a task sweeps over one row at a time.
%% A sweep writes a strip of each fold's terms down, and then folds that, both in vectors.
%% With tallies, a task is a part, which also sums up the columns of its rows.
% from "cpu_common.cpp" import head, innermost, nest, statements
% set counter, first, last = along[-1]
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
${nest(along[:-1], 3)}      for (int64_t begin = ${first}, last = ${last}; begin < last; begin += ${width}) {
% if is_even
        const int64_t end = begin + ${width};
% else
        const int64_t end = sizes::minimum(begin + ${width}, last);
% endif
% for fold in sweep.strips if not fold.dense
        ${fold.type} ${fold.name}_terms[${width}];
% endfor
${innermost((counter, "begin", "end"), sweep.checks, sweep.lines, 4)-}
% if sweep.mark
        if (const int64_t ${counter} = ${sweep.mark}; begin <= ${counter} && ${counter} < end) {
${statements(sweep.marked_lines, 5)}        }
% endif
% for fold in sweep.strips
        fold_strip<${fold.combiner}>(${fold.name}, ${fold.dense or fold.name ~ "_terms"}, end - begin);
% endfor
      }
% endfor
${statements(closing.before + closing.lines, 3)}    }
% if tallies
${nest(along, 2)}    {
${statements(tallies | map(attribute="store"), 3)}    }
% endif
  }
}
