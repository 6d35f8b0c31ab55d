"""Replaced by tensorferry; importing it says so."""

from .._replaced import refuse

refuse(__name__)
