"""Plug-ins for serving engines. See docs/kv-cache.md."""
