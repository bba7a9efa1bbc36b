// XXH3 of many bytes. Plain libxxhash uses only SSE2 on x86. Where it was built with its dispatcher, the same hashes
// come from the widest vectors that the processor has, as fast as memory can be read.
#pragma once

#include <xxhash.h>

__attribute__((weak)) XXH64_hash_t XXH3_64bits_dispatch(const void *bytes, size_t size);
__attribute__((weak)) XXH128_hash_t XXH3_128bits_dispatch(const void *bytes, size_t size);

static inline XXH64_hash_t hash_64(const void *bytes, size_t size) {
    return (XXH3_64bits_dispatch ? XXH3_64bits_dispatch : XXH3_64bits)(bytes, size);
}

static inline XXH128_hash_t hash_128(const void *bytes, size_t size) {
    return (XXH3_128bits_dispatch ? XXH3_128bits_dispatch : XXH3_128bits)(bytes, size);
}
