"""Mooncake's return codes. The cause of a failure, which a code cannot carry, is logged."""

import logging

import tensorferry

OK = 0
INTERNAL_ERROR = -1
NO_SPACE = -200
INVALID_PARAMS = -600
OBJECT_NOT_FOUND = -704
TRANSFER_FAIL = -800
RPC_FAIL = -900

logger = logging.getLogger("mooncake.store")

_BY_ERROR = (
    (tensorferry.FullError, NO_SPACE),
    ((tensorferry.InvalidInputError, tensorferry.ClosedError), INVALID_PARAMS),
    (tensorferry.LostError, OBJECT_NOT_FOUND),
    ((tensorferry.TimedOutError, tensorferry.TransportUnusableError), TRANSFER_FAIL),
    ((tensorferry.UnavailableError, tensorferry.OutcomeUnknownError), RPC_FAIL),
)


def of(error: tensorferry.TensorferryError) -> int:
    code = next((code for kind, code in _BY_ERROR if isinstance(error, kind)), INTERNAL_ERROR)
    logger.error("tensorferry: %s (returning %d)", error, code)
    return code
