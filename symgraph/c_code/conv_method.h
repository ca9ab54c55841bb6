// What the ways to convolve on a GPU have in common. dnn_conv.c chooses among them.
#pragma once

#include "conv.h"

namespace sg::nn {

class ConvMethod {
 public:
  // How many variants there are to try. Not all need to suit.
  virtual int variant_count(const Conv& conv) const = 0;
  // Whether the fastest variant for some sizes is a good one for others.
  virtual bool carries_over() const { return true; }
  // Sets one of them up, and requests its workspace.
  virtual Preparation prepare(const Conv& conv, int variant) = 0;
  // It may still turn out `unsuited`, since a plan does not know how the arrays will be aligned.
  virtual Preparation run(const Conv& conv) const = 0;

 protected:
  static Preparation failed_if(bool has_failed) {
    return has_failed ? Preparation::failed : Preparation::ready;
  }
};

}  // namespace sg::nn
