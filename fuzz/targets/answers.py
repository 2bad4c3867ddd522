"""Seeds for the addresses that `lookup` reads."""


def seeds(folder):
    return [
        b"0x1130\n0X11a0\r\n\n  ffffffffffffff00\t0\nadd + 4\n1130: nop\n" * count
        + b"," * (count % 2)
        for count in range(1, 5)
    ]
