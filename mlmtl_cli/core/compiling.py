from numba import njit

# Sums may be reordered, so that they vectorise; infinities and NaN still propagate.
compiled = njit(cache=True, nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")
