// Which instructions the kernels may use.

#include "operator.h"
#include "vectors.h"

#ifdef __aarch64__
#ifdef __linux__
#include <sys/auxv.h>
#endif

Level level = NEON;

// Says whether the processor has dot products. All of Apple's do.
EXPORTED Level choose_level(Level highest) {
#ifdef __linux__
    if (!(getauxval(AT_HWCAP) & HWCAP_ASIMDDP)) return UNSUPPORTED;
#endif
    return NEON;
}
#else
Level level = AVX2;

// Use the processor's best level up to `highest`, and say which that is. Any x86-64 can run this.
EXPORTED __attribute__((target("no-avx"))) Level choose_level(Level highest) {
    Level best = UNSUPPORTED;
    // No processor has these two without F16C.
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) best = AVX2;
    if (best == AVX2 && __builtin_cpu_supports("avx512bw")) best = AVX512;
    if (best == AVX512 && __builtin_cpu_supports("avx512vnni")) best = AVX512_VNNI;
    return level = best < highest ? best : highest;
}
#endif
