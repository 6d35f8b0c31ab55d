"""The names that `ZMQServerInfo.role` can take."""

from enum import Enum


class Role(str, Enum):
    CONTROLLER = "TransferQueueController"
    STORAGE = "TransferQueueStorage"
    CLIENT = "TransferQueueClient"
