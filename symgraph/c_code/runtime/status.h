// Where the runtime's exceptions become the return codes of its C interface.
#pragma once

#include "errors.h"

namespace {

thread_local std::string last_message;
thread_local sg_error last_error;

int report(const sg::Error& error) {
  last_message = error.message;
  last_error = {error.kind, last_message.c_str()};
  return 1;
}

// Does some work with a device, and turns an exception into a status.
template <class Scope = sg::Device::Use, class Work> int with(sg::Device& device, Work work) {
  try {
    const Scope scope(device);
    work(device);
    return 0;
  } catch (const sg::Error& error) {
    return report(error);
  } catch (const std::bad_alloc&) {
    return report({sg::MemoryError, "the host is out of memory"});
  } catch (const std::exception& error) {
    return report({sg::RuntimeError, error.what()});
  }
}
template <class Scope = sg::Device::Use, class Work> int with(int ordinal, Work work) {
  return with<Scope>(sg::Device::get(ordinal), work);
}

}  // namespace
