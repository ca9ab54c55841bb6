%% The params of all nodes, for the host or the device.
% macro params(splicer, qualifier)
% for members, type in splicer.params_types.items()
struct ${type} {<% for member in members %> ${member};<% endfor %> };
% endfor
% for (type, values), name in splicer.params.items()
${qualifier} ${type} ${name} = {${values}};
% endfor
% endmacro
