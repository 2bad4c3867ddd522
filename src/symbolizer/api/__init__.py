"""The classes that users hold. `symbolizer` itself exports them."""
