"""The types of numpy arrays. They are not in `model`, which the agent loads without numpy."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
