// Convolution through cuDNN's legacy calls, which are quick to set up. They take a batch in parts
// if it is too large for one, and the padding as a part of the image if it is uneven.
#pragma once

#include "conv_method.h"
#include "dnn_conv_algorithms.h"

namespace sg::nn {

// cuDNN pads both ends alike. Other padding has to become part of the image.
inline Geometry with_padding_in_image(Geometry geometry) {
  for (auto& axis : geometry.axes) {
    axis.in = (axis.out - 1) * axis.stride + axis.reach();
    axis.padding = 0;
  }
  return geometry;
}

// What `conv_reframe` needs to put the padding around an image, or to cut it off.
inline Geometry frames_between(const Geometry& plain, const Geometry& framed, bool is_padding) {
  Geometry frames;
  for (int axis = 0; axis < 3; axis++) {
    frames.axes[axis].in = (is_padding ? plain : framed).axes[axis].in;
    frames.axes[axis].out = (is_padding ? framed : plain).axes[axis].in;
    frames.axes[axis].padding = (is_padding ? 1 : -1) * plain.axes[axis].padding;
  }
  return frames;
}

template <class T> class LegacyConv : public ConvMethod {
 public:
  // The kernels `conv_reframe` and `conv_accumulate` of cuda_conv.c.
  Launcher<void(Geometry, int64_t, int64_t, bool, const T*, T*)> reframe;
  Launcher<void(int64_t, bool, T*, void*)> accumulate;

  // With the channels last, all but the best algorithm go without tensor cores.
  int variant_count(const Conv& conv) const override {
    return !may_use_cudnn() ? 0 : conv.shape.channels_last ? 1 : 2;
  }

  Preparation prepare(const Conv& conv, int place) override {
    if (!lay_out(conv)) return Preparation::unsuited;
    const cudnnHandle_t handle = cudnn();
    ConvDescriptors descriptors;
    if (!handle || descriptors.create()) return Preparation::failed;
    const auto choose = conv.computed == ConvOperand::output  ? choose_algorithm<OutputPass>
                        : conv.computed == ConvOperand::image ? choose_algorithm<ImagePass>
                                                              : choose_algorithm<FilterPass>;
    const size_t limit = options().workspace_limit - own_bytes();
    const int64_t samples[] = {samples_, conv.shape.samples % samples_};
    for (int call = 0; call < 2 && samples[call]; call++) {
      if (describe(descriptors, cudnn_type<T>, conv, geometry_, samples[call]))
        return Preparation::failed;
      if (!choose(handle, descriptors, limit, place, algorithms_[call]))
        return Preparation::unsuited;
    }
    request_workspace(own_bytes() +
                      greatest(algorithms_[0].workspace_bytes, algorithms_[1].workspace_bytes));
    return Preparation::ready;
  }

  Preparation run(const Conv& conv) const override {
    ConvDescriptors descriptors;
    Preparation result = failed_if(descriptors.create());
    for (int64_t first = 0; first < conv.shape.samples && result == Preparation::ready;
         first += samples_)
      result = run_part(conv, descriptors, first);
    return result;
  }

 private:
  // Divides the batch and the workspace. Returns whether cuDNN can take the parts.
  bool lay_out(const Conv& conv) {
    const int64_t channels = conv.shape.image().planes, filters = conv.shape.output().planes;
    geometry_ = conv.shape.geometry;
    if (greatest(channels, filters) > cudnn_most_planes || conv.filter.size() >= 1 << 30 ||
        !geometry_.fits_int(1))
      return false;
    bool is_framed = false;
    for (const auto& axis : geometry_.axes) is_framed = is_framed || !axis.is_symmetric();
    if (is_framed) geometry_ = with_padding_in_image(geometry_);

    const int64_t image_size = channels * geometry_.in().volume();
    const int64_t output_size = filters * geometry_.out().volume();
    samples_ = least(conv.shape.samples, items_per_call(greatest(image_size, output_size)));
    const bool adds_parts = conv.computed == ConvOperand::filter && samples_ < conv.shape.samples;
    const auto aligned = [](size_t bytes) { return ceil_ratio(bytes, 256) * 256; };
    framed_bytes_ = is_framed ? aligned(samples_ * image_size * sizeof(T)) : 0;
    total_bytes_ = adds_parts ? aligned(conv.filter.size() * sizeof(Widened<T>)) : 0;
    return samples_ > 0 && own_bytes() <= options().workspace_limit;
  }

  size_t own_bytes() const { return framed_bytes_ + total_bytes_; }

  Preparation run_part(const Conv& conv, const ConvDescriptors& descriptors, int64_t first) const {
    const int64_t samples = least(samples_, conv.shape.samples - first);
    T* const image = conv.image.as<T>() + first * conv.shape.image().item_size();
    T* const output = conv.output.as<T>() + first * conv.shape.output().item_size();
    T* const filter = conv.filter.as<T>();
    char* const scratch = static_cast<char*>(workspace());
    T* const framed = framed_bytes_ ? reinterpret_cast<T*>(scratch) : nullptr;
    const bool writes_image = conv.computed == ConvOperand::image;
    const auto copy = [&](const T* from, T* to) {
      const Geometry frames = frames_between(conv.shape.geometry, geometry_, !writes_image);
      const ConvLayout layout = conv.shape.image();
      const Grid grid = grid_for(samples * layout.planes * frames.out().volume());
      return reframe(grid, frames, samples, layout.planes, layout.channels_last, from, to);
    };

    const cudnnHandle_t handle = cudnn();
    if (!handle || describe(descriptors, cudnn_type<T>, conv, geometry_, samples) ||
        (framed && !writes_image && copy(image, framed)))
      return Preparation::failed;
    const cudnnStatus_t status =
        call_conv(handle, conv.computed, descriptors, algorithms_[samples < samples_],
                  scratch + own_bytes(), framed ? framed : image, filter, output);
    if (is_unsupported(status)) return Preparation::unsuited;
    const int64_t weights = conv.filter.size();
    return failed_if(check(status, "cuDNN's convolution") ||
                     (framed && writes_image && copy(framed, image)) ||
                     (total_bytes_ && accumulate(grid_for(weights), weights, first == 0, filter,
                                                 scratch + framed_bytes_)));
  }

  Geometry geometry_;    // As cuDNN sees it.
  size_t framed_bytes_;  // If not 0, cuDNN works on an image in the workspace, padding included.
  size_t total_bytes_;   // For adding up the filter's gradient, if it takes several calls.
  int64_t samples_;      // In one call.
  ConvAlgorithm algorithms_[2] = {};  // For such a call, and for a shorter last one.
};

}  // namespace sg::nn
