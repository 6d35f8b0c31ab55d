"""Provides `mooncake.store` on tensorferry. See docs/mooncake.md."""

import pkgutil

# Mooncake's other modules, such as its transfer engine, still come from the original if installed.
__path__ = pkgutil.extend_path(__path__, __name__)
