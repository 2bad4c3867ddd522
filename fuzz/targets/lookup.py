"""The lookup core takes any bytes as its columns."""

import random


def seeds(folder):
    return (random.Random(size).randbytes(size) for size in (9, 60, 900))
