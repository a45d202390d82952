"""The kinds of array, apart from the kernel, so that pricing need not load it."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]

BATCH = 16_384  # requests at a time: few enough to stay in the processor's cache
