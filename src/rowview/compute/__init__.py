"""Where and how work runs: kernels, SIMD lanes, threads, memory and progress."""
