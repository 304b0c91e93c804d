import os

# As the command line does, before NumPy is imported.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# As `kbrl play` does. Another driver loads Mesa's LLVM, beside which PyTorch's Triton crashes on import.
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
