"""What the tests of both devices share."""

import os

import rowview as rv
from tests.gpu import stand_in

STANDING_IN = os.environ.get("ROWVIEW_STAND_IN") == "1"


def sized(standing_in, on_gpu):
    return standing_in if STANDING_IN else on_gpu


def on_both(compute):
    """The CPU's result, then the GPU's."""
    expected = compute()
    with rv.using(device="cuda"):
        return expected, compute()


def assert_all_were_compiled(*modules):
    """Every kernel in these modules has been launched by the tests before this one."""
    from rowview.compute.cuda import Kernel

    kernels = [k for module in modules for k in vars(module).values() if isinstance(k, Kernel)]
    assert kernels
    for kernel in kernels:
        launched = kernel.body in stand_in.compiled if STANDING_IN else kernel.compiled.signatures
        assert launched, kernel.body.__name__
