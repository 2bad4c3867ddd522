"""Text from a profile, made safe for terminals and for formats that go by lines."""

_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160))}
_BIDIRECTIONAL = 0x61C, 0x200E, 0x200F, *range(0x202A, 0x202F), *range(0x2066, 0x206A)
_CONTROLS |= {code: f"\\u{code:04x}" for code in (0x2028, 0x2029, *_BIDIRECTIONAL)}


def printable(text: str) -> str:
    """As one line that cannot steer a terminal."""
    if text.isprintable():
        return text
    return text.translate(_CONTROLS).encode("utf-8", "backslashreplace").decode()
