"""Small programs whose hot functions are known from their source."""

from tests.support.tools import PROGRAMS, compile_c

PRELUDE = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#include "spin.h"
"""
HOT_MAIN = "SPIN(hot) int main(void) { hot(); return 0; }"


def program(path, source=HOT_MAIN, *flags):
    return compile_c(path, PRELUDE + source, "-I", PROGRAMS, *flags)


def library(path, source, *flags):
    return program(path, source, "-shared", "-fPIC", *flags)


def share(counts, *names):
    return sum(counts[name] for name in names) / counts.total()
