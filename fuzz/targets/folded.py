"""The C scan of folded stacks."""

TEXT = b"""# a comment
app;main+0x1a;f(int, char);_Z1gv 12
app;/bin/app+0x202400;/lib/f.so+0x2400;f.so+0x1400;pie+0x2500 3.5
;[unknown];;0x7f0012\t1
"""


def seeds(folder):
    yield from (TEXT, TEXT.replace(b"\n", b"\r\n") + b"app;cut")
