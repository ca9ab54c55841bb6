// Linked into the runtime that setup.py builds. By this, prebuilt.py knows an outdated one.
#include <stdint.h>

extern "C" __attribute__((visibility("default"))) const uint32_t sg_checksum = SG_CHECKSUM;
