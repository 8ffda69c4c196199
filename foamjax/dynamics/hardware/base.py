"""What all hardware terms share."""

from typing import ClassVar

from ...support.hyper import Domain
from ..terms import AbstractNetworkTerm

BITS = Domain("a whole number from 1 to 24", 1, 25, whole=True)


class AbstractHardware(AbstractNetworkTerm):
    """A property of the device. It belongs to the modules as they were built, so a search does not
    merge them, and `tune` leaves it as it is unless it is named."""

    survives_merging: ClassVar[bool] = False
    is_given: ClassVar[bool] = True
