"""The loader. It is private: use it through a datamodule. `docs/architecture.md` is the map."""
